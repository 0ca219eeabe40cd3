"""A network's cost as a formula of its widths, so that thousands of cuts can be costed without being built."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from gatenas.gates.graph import DependencyGraph
from gatenas.space.layout import is_inside

CostName = Literal["params", "macs", "latency", "ram"]

MACS_PER_OUTPUT, MACS_PER_WEIGHT, MACS_PER_LAYER = 50, 5, 100_000
"""What a processor could have multiplied while it writes a value, fetches a weight or starts a layer. These only rank
cuts: a limit on latency is checked by timing."""
VECTOR = 16
"""ONNX Runtime pads a convolution's channels to a multiple of this, with AVX-512."""
PEAK_NORM = 8
"""RAM follows the largest outputs. A high norm is a maximum to which the runners-up still count."""


class CostModel:
    """The cost of a network, given how many channel ids of each group are left and which units are."""

    def __init__(self, network: nn.Module, graph: DependencyGraph, name: CostName) -> None:
        self.name = name
        tensors = dict(network.named_parameters())
        if name != "params":
            tensors = {f"{path}.weight": tensors[f"{path}.weight"] for path in graph.outputs if path}
        group_of = np.full(graph.count, len(graph.groups))
        for index, group in enumerate(graph.groups):
            group_of[group.ids] = index
        self.widths = torch.tensor([len(group.ids) for group in graph.groups], dtype=torch.float32)
        # Each tensor has two sides, its outputs and its inputs, whose lengths are linear in the groups' widths.
        self.sides = torch.ones(2, len(tensors))
        self.per_id = torch.zeros(2, len(graph.groups), len(tensors))
        for column, (path, tensor) in enumerate(tensors.items()):
            for side, axis in enumerate(axis for axis in range(tensor.ndim) if (path, axis) in graph.axes):
                counts = np.bincount(group_of[graph.axes[path, axis]], minlength=len(graph.groups) + 1)[:-1]
                self.sides[side, column] = tensor.shape[axis]
                self.per_id[side, :, column] = torch.from_numpy(counts) / self.widths
        self.kernel = torch.tensor([tensor.numel() for tensor in tensors.values()]) / self.sides.prod(0)
        self.pixels = torch.tensor([graph.outputs.get(path.removesuffix(".weight"), 0) for path in tensors])
        self.pixels = self.pixels / self.sides[0]
        inside = [[is_inside(path, [unit]) for path in tensors] for unit in graph.units]
        self.inside = torch.tensor(inside, dtype=torch.bool).reshape(len(graph.units), len(tensors))
        self.whole = float(self(self.widths, torch.ones(len(graph.units))))

    def __call__(self, widths: Tensor, units: Tensor) -> Tensor:
        """Return the cost for ... x groups widths and ... x units gates. Both may be fractions."""
        outputs, inputs = (self.sides[side] + (widths - self.widths) @ self.per_id[side] for side in (0, 1))
        present = (units.clamp(min=1e-30).log() @ self.inside.float()).exp()  # the product of the gates around it
        if self.name == "ram":
            return torch.linalg.vector_norm((present * outputs * self.pixels).double(), PEAK_NORM, -1)
        if self.name == "latency":
            outputs, inputs = (torch.where(n < 8, n, (n / VECTOR).ceil() * VECTOR) for n in (outputs, inputs))
        weights = outputs * inputs * self.kernel
        cost = weights if self.name == "params" else weights * self.pixels
        if self.name == "latency":
            cost = cost + MACS_PER_OUTPUT * outputs * self.pixels + MACS_PER_WEIGHT * weights + MACS_PER_LAYER
        return (present * cost).sum(-1, dtype=torch.float64)
