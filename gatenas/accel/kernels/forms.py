"""Which layers the kernels stand in for, and on which inputs. Anything else takes PyTorch's own path.

A kernel checks no index, so each form looks at its layer and its input on every call, and returns None if either is
not what the kernel was written for.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatenas.accel.kernels import KernelError, compiler
from gatenas.accel.kernels.attention import MeanAndMax, Pool, ScalePixels, Sort
from gatenas.accel.kernels.compiler import dense
from gatenas.accel.kernels.depthwise import Fused, Window, depthwise
from gatenas.accel.kernels.language import LANES
from gatenas.accel.kernels.norm import ACTIVATIONS, BatchNorm, Norm, line_of
from gatenas.accel.kernels.slices import Join, Split
from gatenas.accel.kernels.winograd import PLANES, Side, Winograd
from gatenas.space.blocks import ChannelsSort, Hierarchy, SpatialAttention
from gatenas.space.layers import Conv, GlobalMean, is_thin_strided, subsampled_conv
from gatenas.space.trunks.scratch import Unit

WIDEST_WINOGRAD = 256
"""Past this many channels, transforming the filters costs what Winograd saves."""
THIN_POINTWISE = 64 * 80
"""A 1x1 convolution of so few weights, on whole vectors, is quicker in oneDNN than in BLAS."""
# timm's classes go by name, since importing timm takes seconds.
NORM_ACT, SAME_CONV = "timm.layers.norm_act.BatchNormAct2d", "timm.layers.conv2d_same.Conv2dSame"
BLOCKS = "timm.models._efficientnet_blocks"
BLOCK_LAYERS = {
    "InvertedResidual": ("conv_s2d", "bn_s2d", "conv_pw", "bn1", "conv_dw", "bn2", "aa", "se", "conv_pwl", "bn3"),
    "DepthwiseSeparableConv": ("conv_s2d", "bn_s2d", "conv_dw", "bn1", "aa", "se", "conv_pw", "bn2"),
    "UniversalInvertedResidual": ("dw_start", "pw_exp", "dw_mid", "se", "pw_proj", "dw_end", "layer_scale"),
}
SQUEEZE_EXCITE, CONV_NORM_ACT = f"{BLOCKS}.SqueezeExcite", "timm.layers.conv_bn_act.ConvNormAct"

Form = Callable[..., Any]


def methods(layer: nn.Module) -> dict[str, Form]:
    """Return the methods that run the layer through kernels, by the names of those that they stand in for."""
    forms = _forms(layer) if compiler.available() else {}
    return {name: partial(_method, name, form, layer) for name, form in forms.items()}


def _class_name(layer: nn.Module) -> str:
    return f"{type(layer).__module__}.{type(layer).__name__}"


def _forms(layer: nn.Module) -> dict[str, Form]:
    if type(layer) is Hierarchy:
        return {"split": _split, "join": _join}
    forms: dict[type | str, Form] = {
        Conv: _convolution,
        nn.Conv2d: _convolution,
        SAME_CONV: _convolution,
        nn.BatchNorm2d: _batch_norm,
        NORM_ACT: _batch_norm_act,
        nn.Sequential: _chain,
        Unit: _unit,
        SpatialAttention: _spatial_attention,
        ChannelsSort: _channels_sort,
        GlobalMean: _global_mean,
        SQUEEZE_EXCITE: _squeeze_excite,
        **{f"{BLOCKS}.{name}": _timm_block for name in BLOCK_LAYERS},
    }
    form = forms.get(type(layer)) or forms.get(_class_name(layer))
    return {"forward": form} if form else {}


def _method(name: str, form: Form, layer: nn.Module, *inputs: Tensor) -> Any:
    with suppress(KernelError):
        if compiler.available() and (result := form(layer, *inputs)) is not None:
            return result
    if isinstance(layer, nn.Conv2d) and is_thin_strided(layer):
        return subsampled_conv(layer, *inputs)
    return getattr(type(layer), name)(layer, *inputs)


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_cpu


def _are_images(x: Tensor, channels: int) -> bool:
    """Return whether these are float32 or bfloat16 images on the CPU, with so many channels."""
    kind = x.is_cpu and x.dtype in (torch.float32, torch.bfloat16) and x.layout is torch.strided
    return kind and x.ndim == 4 and x.shape[1] == channels and x.numel() > 0


def _multiplies(x: Tensor, channels: int) -> bool:
    """Return whether they are also to be multiplied in float32, and not by a processor's bfloat16."""
    return _are_images(x, channels) and _is_float(x) and not torch.is_autocast_enabled("cpu")


def _pixels(x: Tensor) -> Tensor:
    count, channels, height, width = x.shape
    return dense(x).permute(0, 2, 3, 1).view(count, height * width, channels)


def _images(pixels: Tensor, like: Tensor) -> Tensor:
    return pixels.view(like.shape[0], *like.shape[2:], -1).permute(0, 3, 1, 2)


def _side(layer: nn.Conv2d) -> int:
    """Return the side of an odd, square, undilated filter that is padded by half, and otherwise 0."""
    weight, stride = layer.weight, layer.stride[0]
    side = weight.shape[-1]
    square = weight.shape[2:] == (side, side) and layer.stride == (stride, stride) and layer.dilation == (1, 1)
    padding = 0 if _class_name(layer) == SAME_CONV else side // 2
    zeros = layer.padding == (padding, padding) and layer.padding_mode == "zeros"
    return side if square and zeros and side % 2 and _is_float(weight) else 0


def _convolution(layer: nn.Conv2d, x: Tensor) -> Tensor | None:
    if layer.groups > 1:
        as_quick_in_onednn = layer.weight.shape[-1] <= 3 and not torch.is_autocast_enabled("cpu")
        window = None if as_quick_in_onednn else _window(layer, x)
        return depthwise(_autocast(x), layer.weight, window, Fused()) if window else None
    if _suits_winograd(layer, x):
        if isinstance(layer, Conv) and (fold := layer.fold_for(x)):  # or most of each vector would be padding
            return layer.folded(x, fold, Winograd.apply)
        return Winograd.apply(x, layer.weight)
    outputs, inputs = layer.weight.shape[:2]
    if _side(layer) != 1 or not _multiplies(x, inputs):
        return None
    if layer.bias is None and not (inputs % LANES or outputs % LANES) and inputs * outputs <= THIN_POINTWISE:
        return None
    x = F.avg_pool2d(x, 1, layer.stride) if layer.stride[0] > 1 else x
    # BLAS multiplies the weights where they lie, and oneDNN would repack them on every call.
    return F.linear(x.permute(0, 2, 3, 1), layer.weight.flatten(1), layer.bias).permute(0, 3, 1, 2)


def _suits_winograd(layer: nn.Conv2d, x: Tensor) -> bool:
    outputs, inputs = layer.weight.shape[:2]
    if (layer.groups, layer.stride[0], _side(layer)) != (1, 1, 3) or layer.bias is not None:
        return False
    if not _multiplies(x, inputs) or max(inputs, outputs) > WIDEST_WINOGRAD:
        return False
    tiles = Side(x.shape[2], x.shape[3], 0)
    return tiles.across * tiles.down * PLANES <= 6 * tiles.height * tiles.width  # or too much of them is padding


def _window(layer: nn.Conv2d, x: Tensor) -> Window | None:
    """Return where the filter goes, if this is a depthwise convolution that the kernel can do."""
    channels, stride = layer.groups, layer.stride[0]
    if channels % LANES or layer.weight.shape[:2] != (channels, 1) or layer.bias is not None:
        return None
    usual = torch.get_autocast_dtype("cpu") is torch.bfloat16 if torch.is_autocast_enabled("cpu") else _is_float(x)
    if not (usual and (side := _side(layer)) and _are_images(x, channels)):
        return None
    top = left = side // 2
    if _class_name(layer) == SAME_CONV:  # TensorFlow pads by what the size needs, and more at the far end
        top, left = (max(0, side - 1 - (size - 1) % stride) // 2 for size in x.shape[2:])
    return Window(stride, top, left, (x.shape[2] - 1) // stride + 1, (x.shape[3] - 1) // stride + 1)


def _autocast(x: Tensor) -> Tensor:
    return x.bfloat16() if torch.is_autocast_enabled("cpu") else x


def _suits_norm(layer: Any, x: Tensor) -> bool:
    channels = layer.num_features
    for one in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        if one is None or one.shape != (channels,) or not _is_float(one) or not one.is_contiguous():
            return False
    return bool(layer.momentum and layer.track_running_stats and _are_images(x, channels) and line_of(x))


def _batch_norm(layer: Any, x: Tensor, activation: str = "Identity") -> Tensor | None:
    return BatchNorm.apply(x, Norm(layer, activation), layer.weight, layer.bias) if _suits_norm(layer, x) else None


def _batch_norm_act(layer: Any, x: Tensor) -> Tensor | None:
    if type(layer.drop) is not nn.Identity:
        return None
    if activation := _activation(layer.act):
        return _batch_norm(layer, x, activation)
    return None if (y := _batch_norm(layer, x)) is None else layer.act(y)


def _activation(layer: nn.Module | None) -> str | None:
    """Return the layer's name in `ACTIVATIONS`, if it is one and no hook waits for it to be called."""
    name = type(layer).__name__
    if layer is None or name not in ACTIVATIONS:
        return None
    return name if type(layer) is getattr(nn, name) and not _has_hooks(layer) else None


def _has_hooks(layer: nn.Module) -> bool:
    return bool(layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)


@dataclass(slots=True)
class _NormStep:
    """A BatchNorm with its activation, and the layers that it stands for."""

    norm: Norm
    layers: tuple[nn.Module, ...]

    def __call__(self, x: Tensor) -> Tensor:
        if (y := _batch_norm(self.norm.layer, x, self.norm.activation)) is not None:
            return y
        for layer in self.layers:
            x = layer(x)
        return x


def _opened(layers: Iterable[nn.Module]) -> Iterator[nn.Module]:
    """Yield the layers that do something, with the parts of timm's `ConvNormAct` in its place."""
    for layer in layers:
        if _class_name(layer) == CONV_NORM_ACT and not _has_hooks(layer):
            yield from _opened(layer.children())
        elif type(layer) is not nn.Identity or _has_hooks(layer):
            yield layer


def _steps(layers: Iterable[nn.Module]) -> Iterator[Callable[[Tensor], Tensor]]:
    pairs: Iterator[tuple[Any, Any]] = pairwise([*_opened(layers), None])
    for layer, after in pairs:
        if _has_hooks(layer):
            yield layer
        elif type(layer) is nn.BatchNorm2d and (activation := _activation(after)):
            yield _NormStep(Norm(layer, activation), (layer, after))
            next(pairs)
        elif _class_name(layer) == NORM_ACT and type(layer.drop) is nn.Identity and _activation(layer.act):
            yield _NormStep(Norm(layer, type(layer.act).__name__), (layer,))
        else:
            yield layer


def _chain(layers: Iterable[nn.Module], x: Tensor) -> Tensor:
    """Run layers in turn, and a BatchNorm inside the convolution next to it where a kernel can."""
    steps = list(_steps(layers))
    while steps:
        x, taken = _fused(x, steps) or (steps[0](x), 1)
        del steps[:taken]
    return x


def _fused(x: Tensor, steps: list[Any]) -> tuple[Tensor, int] | None:
    """Return what one kernel makes of the next few steps, and how many they are."""
    before = steps[0].norm if isinstance(steps[0], _NormStep) else None
    conv, after, last, *_ = *steps[bool(before) :], None, None, None
    if not (type(conv) in (Conv, nn.Conv2d) or _class_name(conv) == SAME_CONV) or _has_hooks(conv):
        return None
    if isinstance(after, _NormStep) and (window := _window(conv, x)):
        layers = [norm.layer for norm in (before, after.norm) if norm]
        if all(not layer.training and _suits_norm(layer, x) for layer in layers):
            parameters, excite = [one for layer in layers for one in (layer.weight, layer.bias)], None
            if _is_plain_excitation(last):
                parameters, excite = [*parameters, *last.parameters()], partial(_excitation, last)
            y = depthwise(_autocast(x), conv.weight, window, Fused(before, after.norm, excite), *parameters)
            return y, 1 + len(layers) + bool(excite)
    if before and before.activation == "ReLU" and _suits_winograd(conv, x) and _suits_norm(layer := before.layer, x):
        return None if x.shape[1] % LANES else (Winograd.apply(x, conv.weight, before, layer.weight, layer.bias), 2)
    return None


def _unit(unit: Unit, x: Tensor) -> Tensor | None:
    parts = unit.activate, unit.residual
    if unit.project is not None or any(type(part) is not nn.Sequential or _has_hooks(part) for part in parts):
        return None
    return _chain([*unit.activate, *unit.residual], x) + x


def _timm_block(block: Any, x: Tensor) -> Tensor | None:
    if type(block.drop_path) is not nn.Identity:
        return None
    layers = (getattr(block, name, None) for name in BLOCK_LAYERS[type(block).__name__])
    y = _chain([layer for layer in layers if layer is not None], x)
    return y + x if block.has_skip else y


def _global_mean(_: nn.Module, x: Tensor) -> Tensor | None:
    """A sum's gradient is a view. A mean's is written out, and not channels-last, so that adding to it is slow."""
    return x.sum((2, 3)) / (x.shape[2] * x.shape[3]) if x.ndim == 4 and x.requires_grad else None


def _squeeze_excite(layer: Any, x: Tensor) -> Tensor | None:
    if (means := _global_mean(layer, x)) is None:
        return None
    return x * _excitation(layer, means[:, :, None, None])


def _excitation(layer: Any, means: Tensor) -> Tensor:
    return layer.gate(layer.conv_expand(layer.act1(layer.conv_reduce(means))))


def _is_plain_excitation(layer: Any) -> bool:
    if _class_name(layer) != SQUEEZE_EXCITE or any(map(_has_hooks, layer.modules())):
        return False
    return type(layer.gate).__name__.lower() in ("sigmoid", "hardsigmoid")


def _spatial_attention(layer: SpatialAttention, x: Tensor) -> Tensor | None:
    """The 7x7 convolution has two channels, so several images go side by side as the channels of a depthwise one."""
    count, channels, height, width = x.shape
    conv: Any = layer.map[0]
    usual = _side(conv) == 7 and conv.weight.shape[:2] == (1, 2) and conv.stride == (1, 1)
    if not (usual and _multiplies(x, channels)) or channels % LANES or count % (LANES // 2):
        return None
    pixels, summary = MeanAndMax.apply(_pixels(x))
    # A share for each thread, where that divides the batch and its pairs of channels fill whole vectors.
    abreast = math.gcd(count, max(LANES // 2, count // torch.get_num_threads() // LANES * LANES))
    maps = summary.view(2, -1, abreast, height, width).transpose(0, 1).flatten(1, 2)
    filters = conv.weight[0].repeat_interleave(abreast, 0)[:, None]
    halves = depthwise(maps, filters, Window(1, 3, 3, height, width), Fused())
    factors = (halves[:, :abreast] + halves[:, abreast:] + conv.bias).sigmoid()
    return _images(ScalePixels.apply(pixels, factors.reshape(count, -1)), x)


def _channels_sort(layer: ChannelsSort, x: Tensor) -> Tensor | None:
    if not _multiplies(x, layer.cell_weights.shape[1]) or x.shape[1] % LANES or not layer.sort:
        return None
    pixels, cells = Pool.apply(_pixels(x), layer.pooling(x)[None])
    scores = layer.score_cells(cells)
    if scores.shape != x.shape[:2] or not _is_float(scores):
        return None
    return _images(Sort.apply(pixels, 1 + scores.sigmoid(), layer.order(scores)), x)


def _split(layer: Hierarchy, x: Tensor) -> Sequence[Tensor] | None:
    groups = len(layer.slices)
    suits = _is_float(x) and x.ndim == 4 and _are_images(x, x.shape[1] // groups * groups)
    return Split.apply(x, groups) if suits else None


def _join(_: Hierarchy, *parts: Tensor) -> Tensor | None:
    suits = all(_is_float(part) and part.shape == parts[0].shape for part in parts)
    return Join.apply(*parts) if suits and parts[0].ndim == 4 and parts[0].numel() else None
