"""Which layers the kernels stand in for, and on which inputs. Anything else takes the layer's plain form."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatenas.kernels.attention import MeanAndMax, Pool, ScalePixels, Sort
from gatenas.kernels.compiler import dense
from gatenas.kernels.depthwise import Depthwise
from gatenas.kernels.language import LANES
from gatenas.kernels.norm import Normalise, line_of
from gatenas.kernels.product import Mix
from gatenas.kernels.slices import Join, Split
from gatenas.kernels.winograd import PLANES, Side, Winograd
from gatenas.space.blocks import ChannelsSort, Hierarchy, SpatialAttention
from gatenas.space.layers import Conv

WIDEST_WINOGRAD = 256
"""Past this many channels, transforming the filters costs what Winograd saves."""
LARGEST_MIX = 64 * 64
"""A 1x1 convolution with more weights than this is as quick in oneDNN."""


def attach(network: nn.Module) -> None:
    """Give the layers that have kernels methods of their own. Deleting those attributes restores the plain forms."""
    for layer in network.modules():
        if form := _form(layer):
            layer.forward = partial(form, layer)
        if isinstance(layer, Hierarchy):
            vars(layer).update(split=partial(_split, layer), join=partial(_join, layer))
    uses = Counter(layer for _, layer in network.named_modules(remove_duplicate=False))
    for chain in uses:
        for layer, after in pairwise(chain) if type(chain) is nn.Sequential else ():
            if _form(layer) is _norm and type(after) is nn.ReLU and uses[layer] == uses[after] == 1:
                vars(layer)["forward"], vars(after)["forward"] = partial(_norm, layer, relu=True), _unchanged


def _form(layer: Any) -> Callable[..., Tensor] | None:
    if type(layer) in (Conv, nn.Conv2d):
        return _convolution_form(layer)
    if isinstance(layer, nn.BatchNorm2d) and layer.affine and layer.track_running_stats and layer.momentum:
        timms = type(layer).__name__ == "BatchNormAct2d" and isinstance(layer.drop, nn.Identity)
        return _norm if type(layer) is nn.BatchNorm2d else _norm_and_activation if timms else None
    forms: dict[type, Callable[..., Tensor]] = {SpatialAttention: _spatial_attention, ChannelsSort: _channels_sort}
    return forms.get(type(layer))


def _convolution_form(layer: nn.Conv2d) -> Callable[..., Tensor] | None:
    side, stride, inputs, outputs = layer.kernel_size[0], layer.stride[0], layer.in_channels, layer.out_channels
    found = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.padding_mode, side % 2, layer.bias
    if found != ((side, side), (stride, stride), (side // 2, side // 2), (1, 1), "zeros", 1, None):
        return None
    if (side, stride, layer.groups) == (3, 1, 1):
        return _winograd if max(inputs, outputs) <= WIDEST_WINOGRAD else None
    if inputs % LANES or outputs % LANES:
        return None
    if side == layer.groups == 1:
        return _pointwise if inputs * outputs <= LARGEST_MIX else None
    return _depthwise if layer.groups == inputs == outputs else None


def _suits(x: Tensor, channels: int) -> bool:
    """Return whether these are float32 images with so many channels. Kernels check nothing themselves."""
    return x.dtype is torch.float32 and x.ndim == 4 and x.shape[1] == channels and x.numel() > 0


def _multiplies(x: Tensor, channels: int) -> bool:
    """Return whether they are also to be multiplied in float32, and not by a processor's bfloat16."""
    return _suits(x, channels) and not torch.is_autocast_enabled("cpu")


def _pixels(x: Tensor) -> Tensor:
    count, channels, height, width = x.shape
    return dense(x).permute(0, 2, 3, 1).view(count, height * width, channels)


def _images(pixels: Tensor, like: Tensor) -> Tensor:
    return pixels.view(like.shape[0], *like.shape[2:], -1).permute(0, 3, 1, 2)


def _winograd(layer: nn.Conv2d, x: Tensor) -> Tensor:
    if _multiplies(x, layer.in_channels):
        side = Side(x.shape[2], x.shape[3], 0)
        if side.across * side.down * PLANES <= 6 * side.height * side.width:  # or too much of the tiles is padding
            return Winograd.apply(x, layer.weight)
    return type(layer).forward(layer, x)


def _pointwise(layer: nn.Conv2d, x: Tensor) -> Tensor:
    if not _multiplies(x, layer.in_channels):
        return type(layer).forward(layer, x)
    if layer.stride != (1, 1):
        x = F.avg_pool2d(x, 1, layer.stride[0])
    return _images(Mix.apply(_pixels(x), layer.weight.permute(2, 3, 1, 0)[0]), x)


def _depthwise(layer: nn.Conv2d, x: Tensor) -> Tensor:
    if not _multiplies(x, layer.in_channels):
        return type(layer).forward(layer, x)
    return Depthwise.apply(x, layer.weight, layer.stride[0])


def _norm(layer: nn.BatchNorm2d, x: Tensor, relu: bool = False) -> Tensor:
    if x.dtype is torch.bfloat16 and layer.num_features < LANES:  # so thin that PyTorch's is slower than converting
        x = x.float()
    learns = torch.is_grad_enabled() and (x.requires_grad or layer.weight.requires_grad)
    if _suits(x, layer.num_features) and line_of(x) and (layer.training or not learns):
        return Normalise.apply(x, layer.weight, layer.bias, layer, 0.0 if relu else -math.inf)
    y = nn.BatchNorm2d.forward(layer, x)
    return y.relu_() if relu else y


def _norm_and_activation(layer: Any, x: Tensor) -> Tensor:
    return _norm(layer, x, relu=True) if type(layer.act) is nn.ReLU else layer.act(_norm(layer, x))


def _unchanged(x: Tensor) -> Tensor:
    return x


def _spatial_attention(layer: SpatialAttention, x: Tensor) -> Tensor:
    """The 7x7 convolution has two channels, so several images go side by side as the channels of a depthwise one."""
    count, channels, height, width = x.shape
    if not _multiplies(x, channels) or channels % LANES or count % (LANES // 2):
        return SpatialAttention.forward(layer, x)
    conv: Any = layer.map[0]
    pixels, summary = MeanAndMax.apply(_pixels(x))
    abreast = math.gcd(count, max(LANES // 2, count // torch.get_num_threads() // LANES * LANES))
    maps = summary.view(2, -1, abreast, height, width).transpose(0, 1).flatten(1, 2)
    halves = Depthwise.apply(maps, conv.weight[0].repeat_interleave(abreast, 0)[:, None], 1)
    factors = (halves[:, :abreast] + halves[:, abreast:] + conv.bias).sigmoid()
    return _images(ScalePixels.apply(pixels, factors.reshape(count, -1)), x)


def _channels_sort(layer: ChannelsSort, x: Tensor) -> Tensor:
    if not _multiplies(x, layer.cell_weights.shape[1]) or x.shape[1] % LANES or not layer.sort:
        return ChannelsSort.forward(layer, x)
    pixels, cells = Pool.apply(_pixels(x), layer.pooling(x)[None])
    scores = layer.score_cells(cells)
    return _images(Sort.apply(pixels, 1 + scores.sigmoid(), layer.order(scores)), x)


def _split(layer: Hierarchy, x: Tensor) -> Sequence[Tensor]:
    return Split.apply(x, len(layer.slices)) if x.dtype is torch.float32 else Hierarchy.split(layer, x)


def _join(layer: Hierarchy, *parts: Tensor) -> Tensor:
    return Join.apply(*parts) if all(part.dtype is torch.float32 for part in parts) else Hierarchy.join(layer, *parts)
