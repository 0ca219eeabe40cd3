"""The two modules of a quantised graph. Both compute in float, and round as int8 would."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STEPS = 255
"""Between an activation's lowest and highest value."""


class Layer(nn.Module):
    """A convolution, or a linear layer if it has no `options`, with everything affine around it folded in.

    Its weights are used as they are, so they must be stored rounded.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, options: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach().clone(memory_format=torch.contiguous_format), False)
        self.bias = nn.Parameter(weight.new_zeros(len(weight)) if bias is None else bias.detach().clone(), False)
        self.options = options or {}
        self.weight_scales: Tensor | None = None
        """Each output channel's step. None while the layer is in float."""
        self.input_scale = 1.0

    @property
    def depthwise(self) -> bool:
        return self.weight.dim() == 4 and self.weight.shape[1] == 1 and self.options.get("groups", 1) > 1

    @property
    def largest_integer(self) -> int:
        """Dense layers use 7 bits: x86 processors without VNNI add their products in 16 bits, which 8 overflow."""
        return 127 if self.depthwise else 63

    def per_output(self, values: Tensor) -> Tensor:
        """Shape a value for each output channel so that it broadcasts over the weight."""
        return values.reshape(-1, *[1] * (self.weight.dim() - 1))

    def scale_outputs(self, scale: Tensor, shift: Tensor | float = 0.0) -> None:
        """Make the layer give `scale * output + shift`."""
        self.weight.mul_(self.per_output(scale))
        self.bias.mul_(scale).add_(shift)

    def scale_inputs(self, scale: Tensor) -> None:
        """Make the layer act as if each input channel were multiplied by `scale`."""
        groups = self.options.get("groups", 1)
        by_output = scale.reshape(groups, -1).repeat_interleave(len(self.weight) // groups, 0)
        self.weight.mul_(by_output.reshape(*by_output.shape, *[1] * (self.weight.dim() - 2)))

    def choose_scales(self, input_scale: float) -> Tensor:
        """Give each output channel a step that spans its weights, and is coarse enough for a 32-bit bias."""
        steps = self.weight.flatten(1).abs().amax(1) / self.largest_integer
        self.weight_scales = torch.maximum(steps, self.bias.abs() / (2**29 * input_scale)).clamp(min=1e-12)
        self.input_scale = input_scale
        return self.weight_scales

    def integers(self) -> Tensor:
        """Return the weight in steps, as whole numbers."""
        assert self.weight_scales is not None
        steps = self.per_output(self.weight_scales)
        return (self.weight / steps).round().clamp(-self.largest_integer, self.largest_integer)

    def compute(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.conv2d(x, weight, bias, **self.options) if self.options else F.linear(x, weight, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.compute(x, self.weight, self.bias)


class FakeQuantize(nn.Module):
    """Rounds an activation to `scale * (q - zero_point)`, for q in 0..255. It does nothing until it has a range."""

    def __init__(self) -> None:
        super().__init__()
        self.scale: float | None = None
        self.zero_point = 0

    def set_range(self, low: float, high: float) -> None:
        self.scale, self.zero_point = grid(low, high)

    def forward(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        # As `torch.fake_quantize_per_tensor_affine`, whose CPU kernel is not vectorised.
        x = F.hardtanh(x, -self.zero_point * self.scale, (STEPS - self.zero_point) * self.scale)
        x.detach().mul_(1 / self.scale).round_().mul_(self.scale)  # gradients pass straight through
        return x


def grid(low: float, high: float) -> tuple[float, int]:
    """Return the scale and zero point that span this range, widened to hold zero."""
    low, high = min(low, 0.0), max(high, 1e-6)
    scale = (high - low) / STEPS
    return scale, round(-low / scale)
