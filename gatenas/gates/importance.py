"""What each channel and each unit contributes, from one forward and backward pass over a few hundred images.

A contribution is the KL divergence, in nats, that removing the part would put between the network's answers and its
present ones. To second order that is half the mean square of the derivative at the part's gate (Fisher pruning: Theis
et al., 2018). A channel that others can stand in for is charged only for what they cannot, by the rule of the optimal
brain surgeon (Hassibi and Stork, 1993), and its readers' weights move to those others when it goes.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatenas.gates.cuts import around_unit
from gatenas.gates.graph import ChannelGroup, DependencyGraph
from gatenas.gates.norms import mixed_precision
from gatenas.gates.penalty import TEMPERATURE
from gatenas.gates.tracing import Ids

ROWS_PER_BATCH = 2048
"""Covariances are taken over about this many pixels of each batch."""
WIDEST_COVARIANCE = 2560
"""A wider input, such as a flattened map, would take too long to invert. Its channels count as independent."""
RIDGE = 0.01
RIDGE_PER_CHANNEL = 0.3
"""Times channels over rows. With few rows, every channel would otherwise seem to follow from the others."""

Floats = NDArray[np.float64]


@dataclass
class Moments:
    """Sums over the pixels of one layer's input x, and of the gradient g there."""

    rows: int = 0
    x: Any = 0.0
    xx: Any = 0.0
    gg: Any = 0.0

    @cached_property
    def mean(self) -> Tensor:
        return self.x.cpu().double() / self.rows

    @cached_property
    def covariance(self) -> Tensor:
        """With a ridge, which also keeps a dead channel from making it singular."""
        covariance = self.xx.cpu().double() / self.rows - self.mean.outer(self.mean)
        variance = covariance.diagonal().clamp(min=0)
        ridge = (RIDGE + RIDGE_PER_CHANNEL * len(variance) / self.rows) * variance
        return covariance + (ridge + 1e-5 * (variance.mean() + self.mean.square()) + 1e-12).diag()


class _Elimination:
    """The cost to one reader of losing each of some input channels, given those that it has lost already.

    With P the inverse covariance and G the gradients' second moment, losing channel c costs G[c, c] / P[c, c]. Then
    u = P[c] / P[c, c] moves its weight to the others: P becomes P - u P[c]' and G becomes (I - u e') G (I - e u').
    The updates are kept as rows and applied only to the column that is needed next.
    """

    def __init__(self, moments: Moments, columns: Ids) -> None:
        block = np.ix_(columns, columns)
        self.precision = torch.linalg.cholesky(moments.covariance[block]).cholesky_inverse().numpy()
        self.gradient = moments.gg.cpu().double().numpy()[block] / moments.rows
        self.independent_cost = float(moments.covariance.diagonal().numpy()[columns] @ self.gradient.diagonal())
        """The sum of the costs if no channel could stand in for another."""
        self.p, self.g = self.precision.diagonal().copy(), self.gradient.diagonal().copy()
        self.u, self.h, self.r = np.zeros((3, len(columns), len(columns)))
        self.lost = 0

    def costs(self) -> Floats:
        return self.g.clip(0) / self.p.clip(1e-30)

    def lose(self, c: int) -> None:
        u, h, r = self.u[: self.lost], self.h[: self.lost], self.r[: self.lost]
        precision = self.precision[c] - u[:, c] @ h
        gradient = self.gradient[c] - u[:, c] @ r - r[:, c] @ u
        shift = precision / precision[c]
        rest = gradient - gradient[c] / 2 * shift
        self.u[self.lost], self.h[self.lost], self.r[self.lost] = shift, precision, rest
        self.p -= shift * precision
        self.g -= 2 * shift * rest
        self.lost += 1


@dataclass
class ChannelRanking:
    """A group's channels from the least useful on, worked out only as far as they are asked for."""

    source: Iterator[tuple[int, float]]
    ids: list[int] = field(default_factory=list)
    totals: list[float] = field(default_factory=lambda: [0.0])

    def loss(self, count: int) -> float:
        """Return the contribution of the first `count` together."""
        while len(self.ids) < count:
            channel, loss = next(self.source)
            self.ids.append(channel)
            self.totals.append(self.totals[-1] + loss)
        return self.totals[count]


class Importance:
    """Measures a network in evaluation mode whose parameters need no gradient.

    With `repair`, a cut is assumed to be followed by `repairs` and new BatchNorm statistics, which make up for what
    is constant or linear in the part removed.
    """

    def __init__(
        self, network: nn.Module, graph: DependencyGraph, batches: Sequence[Tensor], repair: bool = True
    ) -> None:
        self.network, self.graph, self.repair = network, graph, repair
        self.renormalised = repair and any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
        self.moments: dict[str, Moments] = defaultdict(Moments)
        self.gains: dict[str, list[Tensor]] = defaultdict(list)
        """For a unit with a sole reader, each batch's least-squares a in output = a * input, for each channel."""
        squares = torch.zeros(graph.count + len(graph.units), device=batches[0].device)
        random = torch.Generator().manual_seed(0)
        with ExitStack() as hooks, torch.enable_grad():
            for path in dict.fromkeys(path for group in graph.groups for path in group.readers):
                hooks.enter_context(
                    network.get_submodule(path).register_forward_pre_hook(partial(self._hook_reader, path))
                )
            for unit in graph.units:
                hooks.enter_context(around_unit(network.get_submodule(unit), partial(self._hook_unit, unit)))
            for images in batches:
                self._gate_grads = squares.new_zeros(len(images), len(squares))
                given = images.detach().requires_grad_()
                with mixed_precision(images.device):
                    logits = network(given.clone()).float()
                # The covariance of this direction is diag(p) - p p', the curvature of the KL divergence in the logits.
                p = (logits.detach() / TEMPERATURE).softmax(1)
                noise = p.sqrt() * (torch.randint(2, p.shape, generator=random) * 2 - 1).to(p)
                torch.autograd.grad(logits, given, noise - p * noise.sum(1, keepdim=True))
                squares += self._gate_grads.square().sum(0)
        self.fisher: Floats = squares.cpu().double().numpy() / (2 * sum(map(len, batches)))
        self.units = dict(zip(graph.units, self.fisher[graph.count :].tolist(), strict=True))
        self.rankings = [ChannelRanking(self._rank(group)) for group in graph.groups]

    def _hook_reader(self, path: str, layer: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        def as_pixels(tensor: Tensor) -> Tensor:
            last = tensor.movedim(1, -1) if isinstance(layer, nn.Conv2d) else tensor
            return last.reshape(math.gcd(len(last), len(self._gate_grads)), -1, last.shape[-1])

        @torch.no_grad()
        def collect(gradient: Tensor) -> None:
            x, g = as_pixels(args[0].detach()), as_pixels(gradient)
            every = (x.shape[0] * x.shape[1] // ROWS_PER_BATCH) | 1  # odd, so that it does not follow a map's columns
            rows, row_gradients = (one.flatten(0, -2)[::every].float() for one in (x, g))
            if self.repair:
                x = x - rows.mean(0).to(x.dtype)
            ids = torch.from_numpy(self.graph.readers[path]).to(x.device)
            self._gate_grads[: len(x)].index_add_(1, ids, (x * g).sum(1, dtype=torch.float32))
            if self.repair and len(ids) <= WIDEST_COVARIANCE:
                sums = self.moments[path]
                sums.rows += len(rows)
                sums.x, sums.xx = sums.x + rows.sum(0), sums.xx + rows.T @ rows
                sums.gg = sums.gg + x.shape[1] * row_gradients.T @ row_gradients

        own = args[0].view_as(args[0])  # its gradient is this reader's alone
        if own.requires_grad:
            own.register_hook(collect)
        return own, *args[1:]

    def _hook_unit(self, unit: str, shut: Tensor, output: Tensor) -> None:
        x, change = shut.detach(), output.detach() - shut.detach()
        pixels = [0, *range(2, x.ndim)] if x.ndim == 4 else [0]
        if (per_channel := self.repair and x.ndim == 4 and unit in self.graph.sole_readers) or self.renormalised:
            over = pixels if per_channel else list(range(x.ndim))
            sums = [(x * one).sum(over, keepdim=True, dtype=torch.float32) for one in (change, x)]
            gain = sums[0] / sums[1].clamp(min=1e-12)
            self.gains[unit] += [1 + gain.flatten()] * per_channel
            change = change - gain.to(x.dtype) * x
        if self.renormalised:
            change = change - change.mean(pixels, keepdim=True)
        column = self.graph.count + self.graph.units.index(unit)

        def collect(gradient: Tensor) -> None:
            rows = math.gcd(len(change), len(self._gate_grads))
            self._gate_grads[:rows, column] += (change * gradient).reshape(rows, -1).sum(1, dtype=torch.float32)

        if output.requires_grad:
            output.register_hook(collect)

    def _rank(self, group: ChannelGroup) -> Iterator[tuple[int, float]]:
        fisher = self.fisher[group.ids]
        if not all(path in self.moments for path in group.readers):
            yield from ((int(group.ids[k]), float(fisher[k])) for k in fisher.argsort(kind="stable"))
            return
        position = np.full(self.graph.count, -1)
        position[group.ids] = np.arange(len(group.ids))
        readers = []
        for path in group.readers:
            owners = position[self.graph.readers[path]]
            readers.append((_Elimination(self.moments[path], np.flatnonzero(owners >= 0)), owners[owners >= 0]))
        # The moments treat pixels and readers as independent. The gates' derivatives do not, so they set the scale.
        scale = fisher.sum() / max(sum(reader.independent_cost for reader, _ in readers), 1e-30)
        gone = np.zeros(len(fisher))
        for _ in group.ids:
            costs = sum((np.bincount(owners, reader.costs(), len(gone)) for reader, owners in readers), gone)
            weakest = int(costs.argmin())
            yield int(group.ids[weakest]), float(scale * costs[weakest])
            gone[weakest] = np.inf
            for reader, owners in readers:
                for column in np.flatnonzero(owners == weakest).tolist():
                    reader.lose(column)

    @torch.no_grad()
    def repairs(self, channels: Ids, units: Collection[str]) -> dict[str, Tensor]:
        """Return the weights with which each reader makes up for these parts by least squares, before they are cut."""
        new = {}
        for path, moments in self.moments.items():
            lost = torch.from_numpy(np.isin(self.graph.readers[path], channels))
            if lost.any():
                layer: Any = self.network.get_submodule(path)
                covariance, weight = (
                    moments.covariance[~lost],
                    layer.weight.to("cpu", torch.float64, copy=True).movedim(1, -1),
                )
                mix = torch.linalg.solve(covariance[:, ~lost], covariance[:, lost]).T  # lost = mix @ kept + offset
                offset = moments.mean[lost] - mix @ moments.mean[~lost]
                weight[..., ~lost] += weight[..., lost] @ mix
                new[f"{path}.weight"] = weight.movedim(-1, 1).to(layer.weight)
                if layer.bias is not None:  # otherwise a BatchNorm takes up the offset
                    shift = (weight[..., lost] @ offset).reshape(len(weight), -1).sum(1)
                    new[f"{path}.bias"] = layer.bias + shift.to(layer.bias)
        for unit in units:
            if gains := self.gains[unit]:
                name = f"{self.graph.sole_readers[unit]}.weight"
                weight = new.get(name, self.network.get_parameter(name))
                if weight.ndim == 4:
                    new[name] = weight * torch.stack(gains).mean(0)[:, None, None]
        return new
