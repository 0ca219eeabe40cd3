"""Choosing what goes: always the part that contributes least for what it costs."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from gatenas.gates.cost_model import CostModel
from gatenas.gates.importance import Importance
from gatenas.gates.tracing import Ids
from gatenas.space.layout import is_inside

STEPS_AHEAD = 2
"""Up to twice `ROUND_TO` channels go in one move, since a runtime pads to 16 and the first eight may save no time."""
MIN_ALPHA = 1e-6
"""Dead channels score exactly 0, and alpha 0 removes nothing, so a cut of those alone is recorded at this alpha."""


@dataclass(frozen=True)
class Selection:
    """Channels and units to remove."""

    channels: Ids
    units: list[str]
    alpha: float
    """The highest score among them."""
    left: float
    """The share of the cost that remains."""


def score_of(contribution: float, cost_share: float) -> float:
    """Return r / (1 + r), where r is nats over the share of the source's cost. It is about r when small."""
    return contribution / (contribution + cost_share)


def select(
    importance: Importance, cost_model: CostModel, scale: float, down_to: float, alpha: float = 1.0, exact: bool = False
) -> Selection:
    """Select until `down_to` of the cost remains, or nothing scores under `alpha`.

    `scale` is the network's cost as a share of the source's. If `exact`, saving more than is needed earns nothing, so
    that a large unit does not go where a few channels would do.
    """
    graph, rankings = importance.graph, importance.rankings
    sizes = [group.sizes for group in graph.groups]
    inner = {
        unit: [k for k, group in enumerate(graph.groups) if all(is_inside(path, [unit]) for path in group.readers)]
        for unit in graph.units
    }
    taken, state = [0] * len(sizes), torch.cat([cost_model.widths, torch.ones(len(graph.units))])
    left, highest = 1.0, 0.0

    def loss_after(group: int, steps: int) -> float:
        return rankings[group].loss(sizes[group][0] - sizes[group][steps])

    while left > down_to:
        # A move is a position in `state`, its new value, the steps then taken in that group, and the contribution lost.
        moves = [
            (k, sizes[k][steps], steps, loss_after(k, steps) - loss_after(k, taken[k]))
            for k in range(len(sizes))
            for steps in range(taken[k] + 1, min(taken[k] + STEPS_AHEAD + 1, len(sizes[k])))
        ]
        for position, unit in enumerate(graph.units, len(sizes)):
            whole = importance.units[unit]
            moves.append((position, 0, 0, max(whole - sum(loss_after(k, taken[k]) for k in inner[unit]), whole / 4)))
        if not moves:
            break
        positions, values, _, losses = zip(*moves, strict=True)
        states = state.repeat(len(moves), 1)
        states[range(len(moves)), positions] = torch.tensor(values, dtype=state.dtype)
        shares = cost_model(states[:, : len(sizes)], states[:, len(sizes) :]).numpy() / cost_model.whole
        saved = left - (shares.clip(down_to) if exact else shares)
        ratios = np.where(left - shares > 1e-7, np.array(losses) / saved.clip(1e-12), math.inf)
        best = int(ratios.argmin())
        if ratios[best] == math.inf or (score := score_of(losses[best], scale * (left - shares[best]))) >= alpha:
            break
        state, left, highest = states[best], float(shares[best]), max(highest, float(score), min(MIN_ALPHA, alpha))
        if positions[best] < len(sizes):
            taken[positions[best]] = moves[best][2]
    channels = [ranking.ids[: size[0] - size[n]] for ranking, size, n in zip(rankings, sizes, taken, strict=True)]
    units = [unit for unit, gate in zip(graph.units, state[len(sizes) :], strict=True) if not gate]
    return Selection(np.array([number for ids in channels for number in ids], np.int64), units, highest, left)
