"""What a network costs for one image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from gatenas.errors import GatenasError
from gatenas.records import LayerRow
from gatenas.space.network import Network, build
from gatenas.space.spec import Architecture, Shape

MACS_PER_ACTIVATION = 60
MACS_PER_LAYER = 30_000
"""What writing one activation, and calling one layer, cost a training step, in MACs."""


@dataclass(frozen=True)
class Cost:
    """Counts for one image, with every module run."""

    params: int
    macs: int
    activations: int
    """Numbers that the layers write."""
    layers: int

    @property
    def work(self) -> int:
        """A figure that training time follows on any one device: MACs, plus memory traffic and calls priced in MACs."""
        return self.macs + MACS_PER_ACTIVATION * self.activations + MACS_PER_LAYER * self.layers


def _attention_macs(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> int:
    return query.shape[:-1].numel() * key.shape[-2] * (key.shape[-1] + value.shape[-1])


def _fused_layer_macs(tokens: Tensor, *rest: Any) -> int:
    """Every token passes through each weight matrix once, and attends to every other."""
    weights = sum(one.numel() for one in rest if isinstance(one, nn.Parameter) and one.ndim == 2)
    return tokens.shape[:-1].numel() * weights + _attention_macs(tokens, tokens, tokens)


FUSED_ATTENTION: dict[str, Callable[..., int]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _attention_macs,
    "_native_multi_head_attention": _fused_layer_macs,
    "_transformer_encoder_layer_fwd": _fused_layer_macs,
}
"""The operators that run attention on a CPU, for which `FlopCounterMode` has no formula."""


class MacCounter(TorchDispatchMode):
    """Counts MACs by `FlopCounterMode`'s formulas, without its import of the compiler, which takes 1.2 s."""

    macs = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_inference_mode_enabled() and func.overloadpacket not in flop_registry:
            with self:  # a convolution arrives whole there, under a name that has no formula
                if (output := func.decompose(*args, **kwargs or {})) is not NotImplemented:
                    return output
        output = func(*args, **kwargs or {})
        if formula := flop_registry.get(func.overloadpacket):
            self.macs += formula(*args, **kwargs or {}, out_val=output) // 2
        elif fused := FUSED_ATTENTION.get(func.overloadpacket.__name__):
            self.macs += fused(*args)
        return output


@torch.no_grad()
def profile(network: Network) -> tuple[Cost, list[LayerRow]]:
    """Run one image, and return the cost with a row for each layer that has weights."""
    rows: list[LayerRow] = []
    sizes: list[int] = []
    counted = 0
    counter = MacCounter()
    names = {module: name for name, module in network.named_modules()}

    def record(module: nn.Module, _: object, output: object) -> None:
        nonlocal counted
        if not isinstance(output, Tensor):
            return
        sizes.append(output.numel())
        if params := sum(parameter.numel() for parameter in module.parameters(recurse=False)):
            kind, shape, macs = type(module).__name__, list(output.shape[1:]), counter.macs - counted
            rows.append(LayerRow(layer=names[module], type=kind, output=shape, params=params, macs=macs))
            counted = counter.macs

    leaves = [
        m for m in names if list(m.parameters(recurse=False)) or not (list(m.children()) or type(m) is nn.Identity)
    ]
    hooks = [module.register_forward_hook(record) for module in leaves]
    training = network.training
    try:
        with counter:
            network.eval().vote(torch.zeros(1, *network.shape, device=network.mean.device))
    except Exception as error:  # a plugin or a user's module can raise anything
        size = " x ".join(map(str, network.shape))
        raise GatenasError(f"{network.spec.label} cannot run on {size} images: {error}") from error
    finally:
        network.train(training)
        for hook in hooks:
            hook.remove()
    params = sum(parameter.numel() for parameter in network.parameters())
    return Cost(params, counter.macs, sum(sizes), len(sizes)), rows


def measure(network: Network) -> Cost:
    """Return a network's cost."""
    return profile(network)[0]


def cost_of(spec: Architecture, shape: Shape, classes: int) -> Cost:
    """Return the cost of a spec, remembering it."""
    return _cost_of(spec.identity, Architecture.parse(spec.to_dict()), shape, classes)


@lru_cache(maxsize=4096)
def _cost_of(identity: str, spec: Architecture, shape: Shape, classes: int) -> Cost:
    with torch.random.fork_rng(devices=[]):
        return measure(build(spec, shape, classes))
