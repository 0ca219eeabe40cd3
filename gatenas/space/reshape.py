"""Giving a built network the shape that a layout describes."""

import torch
from torch import Tensor, nn

from gatenas.errors import GatenasError
from gatenas.space.blocks import Eagle
from gatenas.space.layout import WRAPPED, Layout, Widths


def apply(layout: Layout, network: nn.Module) -> None:
    """Reshape a network in place. A narrowed tensor keeps its first rows and columns until weights are loaded."""
    try:
        for path, widths in layout.widths.items():
            _narrow(network, path, widths)
        for path in layout.removed:
            remove(network, path)
    except (AttributeError, ValueError, RuntimeError) as error:
        raise GatenasError(
            f"architecture.layout does not fit this network at {path}: {error}. A layout belongs to the "
            "architecture that was pruned, so restore the other keys, or leave the layout out."
        ) from None


def remove(network: nn.Module, path: str) -> None:
    """Put the identity in a unit's place. Every other layer keeps its path."""
    unit = network.get_submodule(path)
    rest: nn.Module = nn.Identity()
    if isinstance(unit, Eagle):
        rest = nn.Sequential()
        rest.add_module(WRAPPED, unit.stage)
    network.set_submodule(path, rest.train(unit.training))


def widths_of(network: nn.Module) -> dict[str, Widths]:
    """Return the widths of every layer and tensor, in the form of `Layout.widths`."""
    found: dict[str, Widths] = {}
    for path, layer in network.named_modules():
        if names := _width_attributes(layer):
            found[path] = tuple(getattr(layer, name) for name in names)
        else:
            tensors = (*layer.named_parameters(path, recurse=False), *layer.named_buffers(path, recurse=False))
            found |= {name: tuple(tensor.shape) for name, tensor in tensors}
    return found


def _width_attributes(layer: object) -> tuple[str, ...]:
    if isinstance(layer, nn.Conv2d):
        return "in_channels", "out_channels", "groups"
    if isinstance(layer, nn.Linear):
        return "in_features", "out_features"
    return ("num_features",) if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) else ()


def _narrow(network: nn.Module, path: str, widths: Widths) -> None:
    parent, _, name = path.rpartition(".")
    owner = network.get_submodule(parent)
    layer = getattr(owner, name)
    attributes = _width_attributes(layer)
    if not attributes:
        _narrow_tensor(owner, name, widths)
        return
    # The data sets two widths, whatever the layout was cut on: the number of classes, and grey or colour.
    if name == "head" and parent.count(".") == 1:
        widths = widths[0], layer.out_features
    elif isinstance(layer, nn.Conv2d) and layer.groups == 1 and {layer.in_channels, widths[0]} == {1, 3}:
        widths = layer.in_channels, *widths[1:]
    vars(layer).update(zip(attributes, widths, strict=True))
    inputs, outputs, groups = (*widths, 1)[:3] if len(widths) > 1 else (1, *widths, 1)
    if inputs % groups or outputs % groups:
        raise ValueError(f"{inputs} and {outputs} channels do not divide into {groups} groups")
    for name, tensor in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)):
        _narrow_tensor(layer, name, (outputs, inputs // groups)[: tensor.ndim])


def _narrow_tensor(owner: nn.Module, name: str, sizes: Widths) -> None:
    tensor = getattr(owner, name).detach()
    for axis, size in enumerate(sizes):
        tensor = tensor.narrow(axis, 0, size)
    replace_tensor(owner, name, tensor)


def replace_tensor(owner: nn.Module, name: str, values: Tensor) -> None:
    """Put a copy of `values` in the place of a parameter or a buffer, whose shape may differ."""
    old, values = getattr(owner, name), values.clone(memory_format=torch.contiguous_format)
    setattr(owner, name, nn.Parameter(values, old.requires_grad) if isinstance(old, nn.Parameter) else values)


def follow_tensors(layer: nn.Module) -> None:
    """Set a layer's width attributes from its tensors, after those were narrowed."""
    if isinstance(layer, nn.Conv2d):
        if layer.groups > 1:  # whole groups went
            layer.groups = layer.groups * len(layer.weight) // layer.out_channels
        layer.out_channels, layer.in_channels = len(layer.weight), layer.weight.shape[1] * layer.groups
    elif isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = layer.weight.shape
    elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.running_mean is not None:
        layer.num_features = len(layer.running_mean)
