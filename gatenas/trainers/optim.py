"""Optimisers whose steps can be captured: rates are tensors, and nothing is read back from the device.

They use `torch.optim`'s functions, since the first use of its classes imports the compiler, which takes a second.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from gatenas.space.recipe import Recipe

MUON_MOMENTUM = 0.8
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
SGD_RATE = 5.0
"""Under Muon, what is not a filter takes Nesterov SGD at this multiple of the rate."""
ZERO_FILTER_RATE = 1e-3
"""Muon cannot rescale a filter that starts as zeros, so that takes AdamW at this rate."""
_adam = partial(adam, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False, fused=True)
_sgd = partial(sgd, dampening=0, maximize=False, fused=True)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each matrix in a batch towards 1, by three Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(3):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def muon(filters: list[Tensor], grads: list[Tensor], momenta: list[Tensor], rate: Tensor) -> None:
    """Take a step of orthogonalised momentum, on filters that are held at a fixed norm.

    `torch.optim.Muon` takes only matrices, one at a time. This takes all filters of a shape as one batch.
    """
    torch._foreach_mul_(momenta, MUON_MOMENTUM)
    torch._foreach_add_(momenta, grads)
    torch._foreach_add_(grads, momenta, alpha=MUON_MOMENTUM)
    by_shape = defaultdict(list)
    for weight, grad in zip(filters, grads, strict=True):
        by_shape[weight.shape].append((weight.permute(0, 2, 3, 1), grad.permute(0, 2, 3, 1)))  # contiguous views
    for shape, pairs in by_shape.items():
        views, grad_views = zip(*pairs, strict=True)
        weights, updates = torch.stack(views).flatten(2), orthogonalise(torch.stack(grad_views).flatten(2))
        weights = weights * (shape[0] ** 0.5 / weights.norm(dim=(1, 2), keepdim=True)) - rate * updates
        torch._foreach_copy_(views, weights.reshape(len(pairs), *views[0].shape).unbind())


class Group(NamedTuple):
    """How some weights are updated."""

    algorithm: str
    lr: float
    weight_decay: float
    waits: bool = False


def _group(weight: Tensor, recipe: Recipe, is_new: bool, is_gate: bool) -> Group:
    assert recipe.lr is not None and recipe.weight_decay is not None
    if is_gate and recipe.gate_lr:
        return Group("adam", recipe.gate_lr, 0.0, waits=True)
    lr = recipe.lr * ((is_new and recipe.new_layer_lr_scale) or 1)
    if recipe.optimizer != "muon":
        return Group(recipe.optimizer, lr, recipe.weight_decay)
    if weight.ndim != 4 or min(len(weight), weight[0].numel()) == 1:
        return Group("nesterov", SGD_RATE * lr, recipe.weight_decay)
    return Group("muon", lr, 0.0) if weight.any() else Group("adamw", ZERO_FILTER_RATE, recipe.weight_decay)


class Optimiser:
    """The optimisers that a recipe asks for, driven as one.

    Weights in `new` take the recipe's `new_layer_lr_scale`, and those in `gates` its `gate_lr`.
    """

    def __init__(
        self,
        network: nn.Module,
        recipe: Recipe,
        new: Collection[Tensor] = frozenset(),
        gates: Collection[Tensor] = frozenset(),
    ) -> None:
        self._names = {weight: name for name, weight in network.named_parameters() if weight.requires_grad}
        self._groups: dict[Group, list[nn.Parameter]] = defaultdict(list)
        self._state: dict[nn.Parameter, dict[str, Tensor]] = {}
        for weight in self._names:
            self._groups[group := _group(weight, recipe, weight in new, weight in gates)].append(weight)
            self._state[weight] = _initial_state(group.algorithm, weight)
        self.peak_rates = torch.tensor([group.lr for group in self._groups], device=next(iter(self._names)).device)
        self._rates, self._momentum = self.peak_rates.clone(), recipe.momentum

    @torch.no_grad()
    def step(self, factor: Tensor, ramp: Tensor) -> None:
        """Update every weight that has a gradient, at `factor` times its peak rate, and clear the gradients.

        `gate_lr` applies once the penalty's `ramp` is 1. Sooner, a gate would close on a module's random start.
        """
        torch.mul(self.peak_rates, factor, out=self._rates)
        for (group, members), rate in zip(self._groups.items(), self._rates, strict=True):
            if weights := [weight for weight in members if weight.grad is not None]:
                self._update(group, rate * ramp.floor() if group.waits else rate, weights)
        self.clear()

    def _update(self, group: Group, rate: Any, weights: list[Any]) -> None:
        grads, decay = [weight.grad for weight in weights], group.weight_decay
        state = {key: [self._state[weight][key] for weight in weights] for key in self._state[weights[0]]}
        if group.algorithm == "muon":
            muon(weights, grads, state["momentum"], rate)
        elif group.algorithm in ("sgd", "nesterov"):
            nesterov = group.algorithm == "nesterov" and self._momentum > 0
            momenta: list[Any] = state["momentum_buffer"] if self._momentum else []
            _sgd(weights, grads, momenta, lr=rate, weight_decay=decay, momentum=self._momentum, nesterov=nesterov)
        else:
            moments, decoupled = (state["exp_avg"], state["exp_avg_sq"]), group.algorithm == "adamw"
            _adam(
                weights,
                grads,
                *moments,
                [],
                state["step"],
                lr=rate,
                weight_decay=decay,
                decoupled_weight_decay=decoupled,
            )

    def clear(self) -> None:
        """Forget the gradients."""
        for weight in self._state:
            weight.grad = None

    def state(self) -> dict[str, Tensor]:
        """Return momenta and step counts by name. They change only in place."""
        return {
            f"{self._names[weight]}/{key}": one for weight, state in self._state.items() for key, one in state.items()
        }


def _initial_state(algorithm: str, weight: Tensor) -> dict[str, Tensor]:
    names = {"muon": ["momentum"], "sgd": ["momentum_buffer"], "nesterov": ["momentum_buffer"]}.get(algorithm)
    state = {name: torch.zeros_like(weight) for name in names or ("exp_avg", "exp_avg_sq")}
    return state if names else state | {"step": torch.zeros((), device=weight.device)}
