"""Running a lowered graph on calibration images, to see its activations and how much the answers depend on them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from gatenas.deploy.int8.lowering import kind

BATCH_VALUES = 2**20
"""In a batch's largest feature map, so that it stays in a CPU's cache."""
SHARED_ERROR = 0.1
"""The share of a rounding error's variance that is taken to be the same over a whole feature map."""
Inputs = tuple[Tensor, ...]


class Observer(fx.Interpreter):
    """Runs a graph, and lets `visit` replace each result."""

    def __init__(self, graph: fx.GraphModule, visit: Callable[[fx.Node, Any], Any]) -> None:
        super().__init__(graph)
        self.visit = visit

    def run_node(self, n: fx.Node) -> Any:
        return self.visit(n, super().run_node(n))


def by_channel(x: Tensor) -> Tensor:
    """Return a tensor as values x channels."""
    return x.movedim(1, -1).reshape(-1, x.shape[1])


def batches(graph: fx.GraphModule, inputs: Inputs) -> Iterator[Inputs]:
    """Split a graph's inputs into batches."""
    sizes = [math.prod(node.meta["val"].shape[1:]) for node in graph.graph.nodes if kind(node) == "layer"]
    size = max(2, BATCH_VALUES // max(sizes, default=1))
    return zip(*(x.split(size) for x in inputs), strict=True)


def activations(graph: fx.GraphModule, inputs: Inputs, nodes: list[fx.Node]) -> tuple[list[Tensor], Tensor]:
    """Return these nodes' values, and the logits."""
    seen = dict.fromkeys(nodes, torch.empty(0))

    def record(node: fx.Node, value: Any) -> Any:
        if node in seen:
            seen[node] = value
        return value

    logits = Observer(graph, record).run(*inputs)[0]
    return list(seen.values()), logits


def with_gradients(
    graph: fx.GraphModule, inputs: Inputs, nodes: list[fx.Node]
) -> Iterator[tuple[fx.Node, Tensor, Tensor]]:
    """Yield, batch by batch, each node's value and the gradient of the log-odds of the two likeliest classes."""
    for batch in batches(graph, inputs) if nodes else ():
        with torch.enable_grad():
            seen, logits = activations(graph, tuple(x.clone().requires_grad_() for x in batch), nodes)
            top = logits.topk(min(2, logits.shape[1])).values
            grads = torch.autograd.grad((top[:, 0] - top[:, -1]).sum(), seen, materialize_grads=True)
        yield from zip(nodes, map(Tensor.detach, seen), grads, strict=True)


class Channels(NamedTuple):
    """An activation's statistics, each with a value for every channel."""

    low: Tensor
    high: Tensor
    """Their range holds zero."""
    variance: Tensor
    sensitivity: Tensor
    """The variance that noise of variance 1 here would give the log-odds, summed over the images."""
    active: Tensor
    """In how many images it is not all zeros."""


def channel_statistics(graph: fx.GraphModule, inputs: Inputs, nodes: list[fx.Node]) -> dict[fx.Node, Channels]:
    """Return the statistics of these nodes' values."""
    images = defaultdict(list)
    for node, value, gradient in with_gradients(graph, inputs, nodes):
        x, grad = (one.movedim(1, -1).reshape(len(one), -1, one.shape[1]) for one in (value, gradient))
        grad = grad * (x != 0)  # zero is never rounded
        noise = grad.square().sum(1) + SHARED_ERROR * grad.sum(1).square()
        images[node].append(torch.stack([x.amin(1), x.amax(1), x.mean(1), x.square().mean(1), noise]))

    def combined(parts: list[Tensor]) -> Channels:
        low, high, mean, squares, noise = torch.cat(parts, 1).double()
        variance = (squares.mean(0) - mean.mean(0) ** 2).clamp(min=0)
        return Channels(
            low.amin(0).clamp(max=0), high.amax(0).clamp(min=0), variance, noise.sum(0), (squares > 0).sum(0)
        )

    return {node: combined(parts) for node, parts in images.items()}
