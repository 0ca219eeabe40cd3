"""Our own trunks: a stem, then stages of units, then one feature vector for each image."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gatenas.errors import GatenasError
from gatenas.space.blocks import Eagle, make_block
from gatenas.space.layers import Conv, GlobalMean, conv_norm_relu, norm_relu
from gatenas.space.layout import WRAPPED
from gatenas.space.spec import EXPANSION, Architecture, Shape
from gatenas.space.trunks.base import Role, Stage, Trunk

FIRST_STAGE_SIDE = 48
"""The automatic stem halves an image until it is no larger than this."""
MAX_ACTIVATIONS = 2**28
"""In one layer, for one image: a gigabyte of float32."""


class Unit(nn.Module):
    """A pre-activation residual unit around `layers`."""

    def __init__(self, inputs: int, outputs: int, stride: int, layers: list[nn.Module], spec: Architecture) -> None:
        super().__init__()
        self.activate = nn.Sequential(*norm_relu(inputs))
        self.residual = nn.Sequential(*layers, *([make_block(outputs, spec)] if spec.attention == "se" else []))
        self.project = Conv(inputs, outputs, 1, stride) if inputs != outputs or stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.activate(x)
        return self.residual(active) + (x if self.project is None else self.project(active))


def _replaces(spec: Architecture) -> bool:
    return spec.placed and spec.structure == "B"


def _resnet_unit(inputs: int, outputs: int, stride: int, spec: Architecture) -> nn.Module:
    second = [make_block(outputs, spec)] if _replaces(spec) else [*norm_relu(outputs), Conv(outputs, outputs)]
    return Unit(inputs, outputs, stride, [Conv(inputs, outputs, 3, stride), *second], spec)


def _factorized_unit(inputs: int, outputs: int, stride: int, spec: Architecture) -> nn.Module:
    if _replaces(spec):  # the block takes the place of the pair, which is one 3x3 factorised
        return _resnet_unit(inputs, outputs, stride, spec)
    pair = [layer for kernel in ((3, 1), (1, 3)) for layer in (*norm_relu(outputs), Conv(outputs, outputs, kernel))]
    return Unit(inputs, outputs, stride, [Conv(inputs, outputs, 3, stride), *pair], spec)


def _inverted_unit(inputs: int, outputs: int, stride: int, spec: Architecture) -> nn.Module:
    wide = EXPANSION * inputs
    spatial: list[nn.Module]
    if _replaces(spec):
        # Padded apart from the pooling, whose own padding has given wrong channels-last gradients on CUDA.
        spatial = [
            *([nn.ZeroPad2d(1), nn.AvgPool2d(3, stride)] if stride > 1 else []),
            make_block(wide, spec),
            nn.ReLU(),
        ]
    else:
        spatial = [*norm_relu(wide), Conv(wide, wide, 3, stride, groups=wide), *norm_relu(wide)]
    return Unit(inputs, outputs, stride, [Conv(inputs, wide, 1), *spatial, Conv(wide, outputs, 1)], spec)


def _plain_unit(inputs: int, outputs: int, stride: int, spec: Architecture) -> nn.Module:
    pool = [nn.MaxPool2d(2, ceil_mode=True)] if stride > 1 else []
    block = [make_block(outputs, spec)] if _replaces(spec) or spec.attention == "se" else []
    return nn.Sequential(*pool, conv_norm_relu(inputs, outputs), *block)


UNITS: dict[str, Callable[[int, int, int, Architecture], nn.Module]] = {
    "resnet": _resnet_unit,
    "factorized": _factorized_unit,
    "inverted": _inverted_unit,
    "plain": _plain_unit,
}


class ThreeKernelStem(nn.Module):
    """7x7, 5x5 and 3x3 convolutions of stride 2, side by side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(Conv(inputs, (outputs + k) // 3, 7 - 2 * k, 2) for k in range(3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([conv(x) for conv in self.convs], 1)


def stem_halvings(spec: Architecture, shape: Shape) -> int:
    """Return how many stride-2 convolutions the automatic stem has, or 0 for any other stem."""
    auto = spec.from_scratch and spec.stem == "auto"
    return max(0, math.ceil(math.log2(math.sqrt(shape[1] * shape[2]) / FIRST_STAGE_SIDE))) if auto else 0


def _stem(spec: Architecture, shape: Shape) -> tuple[nn.Module, int]:
    """Return the stem and its output channels."""
    channels, outputs = shape[0], spec.stem_width or spec.stage_widths[0]
    if spec.stem == "three-kernel":
        return ThreeKernelStem(channels, outputs), outputs
    if not (halvings := stem_halvings(spec, shape)):
        return (nn.Identity(), channels) if spec.trunk == "plain" else (Conv(channels, outputs), outputs)
    layers: list[nn.Module] = [Conv(channels, outputs, 3, 2)]
    for _ in range(halvings - 1):
        layers += [*norm_relu(outputs), Conv(outputs, outputs, 3, 2)]
    return nn.Sequential(*layers), outputs


class ScratchTrunk(Trunk):
    """A stem, one layer for each stage, and then the layers that pool."""

    widths: tuple[int, ...]
    roles: list[dict[int, Role]]
    """For each stage, the role of the layer at each position. Dropout has none."""

    def stages(self) -> list[Stage]:
        stages = []
        for stage, width, roles in zip(list(self)[1:], self.widths, self.roles, strict=False):
            scout: list[tuple[Role, nn.Module]] = [("block", stage.scout)] if isinstance(stage, Eagle) else []
            layers = list(getattr(stage, WRAPPED, stage).children())
            parts = [(role, layers[position]) for position, role in roles.items()]
            stages.append(Stage(width, scout + [part for part in parts if not isinstance(part[1], nn.Identity)]))
        return stages


def _check_activations(spec: Architecture, shape: Shape) -> None:
    pixels = shape[1] * shape[2] / (1 if spec.stem == "single" else 4)
    largest = pixels * (spec.stem_width or spec.stage_widths[0])
    pixels = min(pixels, FIRST_STAGE_SIDE**2) if spec.stem == "auto" else pixels
    for width, stride in zip(spec.stage_widths, spec.stage_strides, strict=True):
        pixels /= stride**2
        largest = max(largest, pixels * width)
    if largest > MAX_ACTIVATIONS:
        raise GatenasError(
            f"{spec.label} would hold {largest:,.0f} activations for one image, over the limit of "
            f"{MAX_ACTIVATIONS:,}. Lower the width or image_size."
        )


def make_trunk(spec: Architecture, shape: Shape, weights: bool) -> Trunk:
    """Return a trunk for images of `shape`."""
    _check_activations(spec, shape)
    stem, channels = _stem(spec, shape)
    inserts = spec.placed and spec.structure == "A"
    stages: list[nn.Module] = []
    roles: list[dict[int, Role]] = []
    units = 0
    for width, depth, stride in zip(spec.stage_widths, spec.stage_depths, spec.stage_strides, strict=True):
        layers: list[nn.Module] = []
        roles.append({})
        for position in range(depth):
            roles[-1][len(layers)] = "host" if spec.attention == "se" or _replaces(spec) else "unit"
            layers.append(UNITS[spec.trunk](channels, width, stride if position == 0 else 1, spec))
            channels, units = width, units + 1
            if spec.dropout and units % 3 == 0:
                layers.append(nn.Dropout(spec.dropout))
            if inserts and (position == depth - 1 if spec.blocks_at == "ends" else position == 0 and stride == 2):
                roles[-1][len(layers)] = "block"
                layers.append(make_block(width, spec))
        stage = nn.Sequential(*layers)
        stages.append(Eagle(stage, width) if spec.attention == "vea" and len(stages) < 2 else stage)
    last = [] if spec.trunk == "plain" else norm_relu(channels)
    trunk = ScratchTrunk(stem, *stages, *last, GlobalMean())
    trunk.widths, trunk.roles, trunk.features = spec.stage_widths, roles, channels
    if spec.taps:  # the last stage is read after its BatchNorm and ReLU, as without taps
        trunk.taps, trunk.features = tuple(range(1, len(stages))), sum(spec.stage_widths)
    return trunk
