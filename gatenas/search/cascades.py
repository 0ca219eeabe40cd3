"""`--early-exit`: networks whose later modules run only on the images that the earlier ones are unsure of."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gatenas.data.images import Split
from gatenas.deploy.card import EarlyExit
from gatenas.deploy.costs import CostMeter
from gatenas.deploy.inference import collect_votes
from gatenas.deploy.model import Model
from gatenas.gates.early_exit import calibrate_within
from gatenas.gates.module_ranking import ModuleRanking
from gatenas.space.network import Network
from gatenas.space.recipe import Metric

REACH = 0.3
"""The share of images that is planned to go on from each module to the next. The real threshold is calibrated later."""
RECIPE = {"module_loss": "equal", "sparsity": 0.0, "alpha": 0.0}
"""Each module must classify alone, and none may be pruned."""
CHEAPER, COSTLIER = 0.4, 2.0
"""Shares of the limit at which first and second modules are screened: CHEAPER + REACH * COSTLIER is the limit."""


def mean_cost(costs: Sequence[float]) -> float:
    """Return the planned mean cost of an image, for modules that run cheapest first."""
    return sum(cost * REACH**place for place, cost in enumerate(sorted(costs)))


def planned_logits(first: Tensor, second: Tensor) -> Tensor:
    """Return two modules' logits when only the first one's least confident images reach the second."""
    confidence = first.softmax(1).amax(1, keepdim=True)
    return torch.where(confidence <= confidence.quantile(REACH), (first + second) / 2, first)


def calibrated(network: Network, val: Split, metric: Metric | None, meter: CostMeter) -> tuple[Network, list[int]]:
    """Return the network with the most accurate early exit within the meter's limits, and its modules' new order."""
    found = calibrate_within(ModuleRanking(network, collect_votes(network, val), val, metric), meter)
    ordered = network.keep(found.order)
    ordered.exit_threshold = found.chosen["threshold"]
    return ordered, found.order


def with_early_exit(model: Model, val: Split, meter: CostMeter) -> Model:
    """Return the model with its early exit calibrated. Its figures are still those of the whole network."""
    network, order = calibrated(model.network, val, model.card.recipe.metric, meter)
    card = model.card.changed(
        architecture=network.spec,
        origins=[model.card.origins[module] for module in order],
        early_exit=EarlyExit(threshold=network.exit_threshold or 0),
    )
    return replace(model, card=card, network=network, confidence=None)
