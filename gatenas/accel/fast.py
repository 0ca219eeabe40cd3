"""Switches a network's layers to the forms that are fastest on a device. Weights and answers stay as they are."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from gatenas.accel.device import cudnn_settings
from gatenas.accel.eager import is_eager
from gatenas.space.blocks import ChannelsSort
from gatenas.space.layers import Conv, is_thin_strided, subsampled_conv

FOLD_TO = {"cuda": 64, "cpu": 8}
"""The number of channels from which a device's convolutions run at full speed."""
MOST_FOLDS = 16


@contextmanager
def accelerated(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Within the block the network is on the device, in its fastest forms. After it, it is as and where it was."""
    home = next(chain(network.parameters(), network.buffers()), torch.empty(0)).device
    contiguous = [weight for weight in network.parameters() if weight.ndim == 4 and weight.is_contiguous()]
    moves = home != device
    network.to(device)
    added = [(layer, _attach(layer, device, foreign)) for layer, foreign in _layers(network)]
    try:
        with cudnn_settings() if device.type == "cuda" else nullcontext():
            yield
    finally:
        for layer, names in added:
            for name in (*names, "_compiled_call_impl"):
                vars(layer).pop(name, None)
            if isinstance(layer, ChannelsSort):
                layer.poolings.clear()
        for weight in contiguous:
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)
        if moves:
            network.to(home)


def memory_format(device: torch.device) -> torch.memory_format:
    """Return how images lie in memory. On MPS, BatchNorm's gradients have been wrong channels-last (pytorch 175189)."""
    return torch.contiguous_format if is_eager() or device.type == "mps" else torch.channels_last


def _layers(network: nn.Module) -> Iterator[tuple[nn.Module, bool]]:
    """Yield each layer, and whether it is inside a user's module, which may call `view` and so keeps its layout."""
    plugins = [layer for layer in network.modules() if getattr(layer, "needs_contiguous", False)]
    foreign = {layer for root in (*plugins, *getattr(network, "user_modules", ())) for layer in root.modules()}
    return ((layer, layer in foreign) for layer in network.modules())


def _small_maps_in_float32(layer: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """In bfloat16, oneDNN can leave unwritten the gradients of the taps that see only padding."""
    if not torch.is_autocast_enabled("cpu") or min(x.shape[-2:]) > max(layer.dilation) * (max(weight.shape[2:]) - 1):
        return type(layer)._conv_forward(layer, x, weight, bias)
    with torch.autocast("cpu", enabled=False):
        return type(layer)._conv_forward(layer, x.float(), weight.float(), bias if bias is None else bias.float())


def _attach(layer: nn.Module, device: torch.device, foreign: bool) -> list[str]:
    """Give the layer the attributes that switch on its fast forms, and return their names."""
    attributes: dict[str, object] = {}
    if type(layer) is nn.Conv2d and is_thin_strided(layer):
        attributes["forward"] = partial(subsampled_conv, layer)
    if isinstance(layer, nn.Conv2d) and device.type == "cpu" and not is_eager():
        attributes["_conv_forward"] = partial(_small_maps_in_float32, layer)
    if not foreign and not is_eager():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=memory_format(device))
        if isinstance(layer, Conv) and layer.in_channels < 32:
            attributes["fold_to"] = min(FOLD_TO.get(device.type, 0), MOST_FOLDS * layer.out_channels)
            attributes["fold_offsets"] = {}
        if isinstance(layer, ChannelsSort):
            attributes["by_product"] = True
        if device.type == "cpu":
            from gatenas.accel.kernels import forms

            attributes |= forms.methods(layer)
    added = {name: value for name, value in attributes.items() if name not in vars(layer)}
    vars(layer).update(added)
    return list(added)
