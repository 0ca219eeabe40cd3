"""BatchNorm around a cut: statistics that fit the data before it, and new ones after it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from gatenas.accel.device import has_bf16


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return autocast to bfloat16 where that is fast. Its rounding is far below the noise of a few hundred images."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device))


def _norms(network: nn.Module) -> list[Any]:
    kinds = nn.BatchNorm1d | nn.BatchNorm2d
    return [layer for layer in network.modules() if isinstance(layer, kinds) and layer.running_mean is not None]


@torch.no_grad()
def logits_of(network: nn.Module, batches: Sequence[Tensor]) -> Tensor:
    """Return the network's logits for every batch."""
    with mixed_precision(batches[0].device):
        return torch.cat([network(images.clone()).float() for images in batches])


@torch.no_grad()
def reparametrize_batch_norms(network: nn.Module, batches: Sequence[Tensor]) -> Tensor:
    """Give each BatchNorm these images' statistics, with the scale and bias that keep its function. Return the logits.

    A trunk that was tuned with ImageNet's statistics frozen would otherwise compute something else in training mode.
    """
    seen: dict[Any, list[Tensor]] = defaultdict(list)

    def record(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
        seen[layer].append(torch.stack(torch.batch_norm_update_stats(args[0].float(), None, None, 0.0)))

    with ExitStack() as hooks:
        for layer in _norms(network):
            if layer.affine:
                hooks.enter_context(layer.register_forward_pre_hook(record))
        logits = logits_of(network, batches)
    for layer, moments in seen.items():
        means, variances = torch.stack(moments).unbind(1)
        mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
        gain = layer.weight / (layer.running_var + layer.eps).sqrt()
        layer.bias += gain * (mean - layer.running_mean)
        layer.weight.copy_(gain * (variance + layer.eps).sqrt())
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)
    return logits


def update_batch_norms(network: nn.Module, batches: Sequence[Tensor]) -> Tensor:
    """Estimate each BatchNorm's statistics afresh, so that its output is spread as it was. Return the logits."""
    momenta = {layer: layer.momentum for layer in _norms(network)}
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum, layer.training = None, True  # None is a plain mean over the batches
    try:
        return logits_of(network, batches)
    finally:
        for layer, momentum in momenta.items():
            layer.momentum, layer.training = momentum, False
