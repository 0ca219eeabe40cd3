"""Gates for a user's own training loop, so that the network adapts to a cut before it is made."""

import copy
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from gatenas.errors import GatenasError
from gatenas.gates.cost_model import CostModel
from gatenas.gates.cuts import cut, gated, removable
from gatenas.gates.iterative import MIN_REPAIR_IMAGES, IterativePruner, PruningStep
from gatenas.progress import say
from gatenas.space.cost import MacCounter
from gatenas.space.limits import Costs, Limits

INITIAL_LOGIT, MAX_LOGIT = 3.0, 6.0
"""A gate's logit starts at 95% open, and stays within these bounds so that it can always turn back."""
GATE_LR = 0.3
"""Adam's, for the logits. Most gates have settled after a hundred steps."""
MAX_RECENT_IMAGES, MAX_RECENT_VALUES, BATCH = 512, 2**24, 32


class Gates:
    """A gate on every channel, residual unit and attention block of a network that can safely be cut.

    In training each gate is open with its own probability p, learnt straight through. If losing a part costs D nats,
    the loss pulls p up by 2 D (1 - p). The penalty charges its share s of the cost for 1 - (1 - p)^2, and so pulls
    down by 2 w s (1 - p). With w = alpha / (1 - alpha), a gate thus shuts if D / (D + s) is under alpha, and otherwise
    opens fully. Evaluation uses the likelier state.
    """

    def __init__(self, model: nn.Module, example: Tensor, alpha: float, cost: Literal["macs", "params"]) -> None:
        self.model, self.alpha, self.cost, self._example = model, alpha, cost, example.detach()
        with _evaluating(model):
            self._graph = removable(model, self._example[:2])
        self._cost_model = CostModel(model, self._graph, cost)
        self._logits = torch.full([self._graph.count + len(self._graph.units)], INITIAL_LOGIT, requires_grad=True)
        self._optimiser = torch.optim.Adam([self._logits], GATE_LR, eps=1e-12)
        self._random = torch.Generator().manual_seed(0)
        self._members = torch.zeros(len(self._logits), len(self._graph.groups))
        for column, group in enumerate(self._graph.groups):
            self._members[group.ids, column] = 1
        self._prunable = self._members.any(1).index_fill(0, torch.arange(self._graph.count, len(self._logits)), True)
        self._recent_images = deque(
            self._example, min(MAX_RECENT_IMAGES, 2 * MIN_REPAIR_IMAGES + MAX_RECENT_VALUES // example[0].numel())
        )
        self._values, self._penalised = torch.ones(len(self._logits)), False
        self._hooks: ExitStack | None = None
        self._attach()

    @property
    def left_whole(self) -> dict[str, str]:
        """The layers that cannot be cut safely, each with the operation that is the cause."""
        return self._graph.left_whole

    def penalty(self) -> Tensor:
        """Return the term to add to a mean loss in nats: the share of the cost that is in use, weighted by alpha.

        The gates take their own steps, whatever your optimiser holds, and stay open until this is first called.
        """
        self._penalised = True
        used = 1 - (-self._logits).sigmoid() ** 2
        share = self._cost_model(used @ self._members, used[self._graph.count :]) / self._cost_model.whole
        return (self.alpha / (1 - self.alpha) * share).to(self._example.device, torch.float32)

    def prune(
        self, alpha: float | None = None, *, max_macs: int | str | None = None, max_params: int | str | None = None
    ) -> Any:
        """Return a smaller copy of the model, of the same class and with no gates. The model is left as it is.

        What is shut goes. So does whatever else scores under `alpha` on the latest training images, or must go to
        meet the limits. With neither, only what is shut goes.
        """
        limits = Limits.parse({"max_macs": max_macs, "max_params": max_params})
        if alpha is not None and (limits or not 0 <= alpha <= 1):
            raise GatenasError("prune() takes either an alpha from 0 to 1, or max_macs and max_params.")
        smaller = self._without_shut()
        if alpha or limits:
            if len(self._recent_images) < 2 * MIN_REPAIR_IMAGES:
                say(f"Scoring on only {len(self._recent_images)} images. Train first, or pass a larger example.")
            batches = torch.stack(list(self._recent_images)).tensor_split(max(1, len(self._recent_images) // BATCH))
            pruner = IterativePruner(smaller, batches[::2], batches[1::2] or batches)
            steps = (
                pruner.to_alpha(alpha, self.cost)
                if alpha
                else pruner.to_limits(lambda one: limits.usage(self._costs(one)))
            )
            smaller = [PruningStep(smaller), *steps][-1].network
        for name, parameter in smaller.named_parameters():
            parameter.grad, parameter.requires_grad = None, self.model.get_parameter(name).requires_grad
        modes = {name: layer.training for name, layer in self.model.named_modules()}
        for name, layer in smaller.named_modules():
            layer.training = modes[name]
        return smaller

    def remove(self) -> None:
        """Take the gates off the model."""
        if self._hooks:
            self._hooks.close()
        self._hooks = None

    def _attach(self) -> None:
        self._hooks = ExitStack()
        self._hooks.enter_context(self.model.register_forward_pre_hook(self._before_forward))
        self._hooks.enter_context(gated(self.model, self._graph, lambda: self._values))

    def _before_forward(self, model: nn.Module, args: tuple[Any, ...]) -> None:
        learning = model.training and torch.is_grad_enabled()
        if learning and args and args[0].shape[1:] == self._example.shape[1:]:
            self._recent_images.extend(args[0].detach()[:BATCH].to(self._example, copy=True))
        if learning and self._penalised:
            self._step()
            p_open = self._logits.sigmoid()
            drawn = torch.bernoulli(p_open.detach(), generator=self._random)
            values = drawn + p_open - p_open.detach()
        else:
            values = (self._logits.detach() > 0).float()
        self._values = values.where(self._prunable, 1).to(self._example.device)

    @torch.no_grad()
    def _step(self) -> None:
        """Apply the last backward pass. Adam ignores a loss scaler's factor, but its overflows must be passed over."""
        if self._logits.grad is not None and self._logits.grad.isfinite().all():
            self._optimiser.step()
            self._logits.clamp_(-MAX_LOGIT, MAX_LOGIT)
        self._optimiser.zero_grad()

    def _without_shut(self) -> Any:
        """Return the model as it evaluates. Shut channels that fill up a group of eight stay, with no weight."""
        attached = self._hooks is not None
        self.remove()
        try:
            ungated = copy.deepcopy(self.model).eval()
        finally:
            if attached:
                self._attach()
        graph, logits = self._graph, self._logits.detach()
        shut = ((logits <= 0) & self._prunable).numpy()
        spare = [np.zeros(0, np.int64)]
        for group in graph.groups:
            left = min(size for size in group.sizes if size >= (~shut[group.ids]).sum())
            spare.append(group.ids[logits[group.ids].argsort(descending=True)[left:].numpy()])
        for path, ids in graph.readers.items():
            ungated.get_parameter(f"{path}.weight").data[:, np.flatnonzero(shut[ids])] = 0
        units = [unit for unit, gone in zip(graph.units, shut[graph.count :], strict=True) if gone]
        return cut(ungated, graph, np.concatenate(spare), units)

    @torch.no_grad()
    def _costs(self, network: nn.Module) -> Costs:
        with MacCounter() as counter:
            network(self._example[:1].clone())
        return Costs(sum(parameter.numel() for parameter in network.parameters()), counter.macs)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training


def add_gates(model: nn.Module, example: Tensor, alpha: float = 0.1, cost: Literal["macs", "params"] = "macs") -> Gates:
    """Put gates on any module that maps a batch like `example` to logits. Its parameters and state dict stay the same.

    Add `penalty()` to your loss, and then call `prune()`. A higher `alpha` shuts more, to save `macs` or `params`.
    """
    if not isinstance(model, nn.Module) or not isinstance(example, Tensor) or example.ndim < 2 or not len(example):
        raise GatenasError(
            "add_gates() takes a torch.nn.Module and a batch of its input, such as N x C x H x W images."
        )
    if not 0 <= alpha < 1 or cost not in ("macs", "params"):
        raise GatenasError("add_gates() takes an alpha of at least 0 and under 1, and a cost of 'macs' or 'params'.")
    return Gates(model, example, alpha, cost)
