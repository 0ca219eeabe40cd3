"""A model as a chain of stages, each of which sees only the images that those before it were unsure of."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatenas.space.cost import MacCounter
from gatenas.space.gate import Votes
from gatenas.space.network import Network

GATE_BOUND = 60.0
"""Keeps a gate's exponential finite in float32, whichever way a runtime computes it."""
Step = Callable[..., tuple[Tensor, ...]]
"""A `Stage`, in any runtime or precision."""


class Stage(nn.Module):
    """Runs one module, or all of them, and answers from every vote so far.

    It maps the images, and after the first stage the earlier votes, to logits; then, before the last stage, the votes
    so far; then, in the first stage, the features that the first module's head reads. Votes travel as
    N x modules x (classes + 1), with the gate last.
    """

    def __init__(self, network: Network, module: int | None = None) -> None:
        super().__init__()
        self.network = network
        self.chosen = None if module is None else [module]
        self.last = module in (None, len(network.branches) - 1)
        self.eval()

    def forward(self, images: Tensor, earlier: Tensor | None = None) -> tuple[Tensor, ...]:
        features: list[Tensor] = []
        head = self.network.get_submodule("branches.0.head")
        with head.register_forward_pre_hook(lambda _, x: features.extend(x)) if earlier is None else nullcontext():
            if self.chosen is None:
                return _fused(self.network.answers(images, None), self.network.spec.gate), *features
            votes = self.network.vote(images, self.chosen)
        seen = torch.cat([votes.logits, votes.gates.unsqueeze(2)], 2).transpose(0, 1)
        if earlier is not None:
            seen = torch.cat([earlier, seen], 1)
            by_module = seen.transpose(0, 1)
            votes = Votes(by_module[:, :, :-1], by_module[:, :, -1], votes.kind)
        return votes.fused(), *[seen] * (not self.last), *features


def _fused(answers: list[tuple[Tensor, Tensor]], kind: str) -> Tensor:
    """Return `Votes.fused`, with the images always on the first axis, as OpenCV and ncnn require."""
    logits = [one for one, _ in answers]
    if kind == "none" or (kind == "share" and len(answers) == 1):
        return reduce(torch.add, logits)
    gates = [gate.reshape(-1, 1).clamp(-GATE_BOUND, GATE_BOUND) for _, gate in answers]
    if kind == "share":  # normalised before int8 rounds them, or gates that are all nearly shut would give 0 / 0
        shares = torch.cat([-F.softplus(-gate) for gate in gates], 1).softmax(1)
        weights = [shares[:, k : k + 1] for k in range(len(gates))]
    else:
        weights = [gate.sigmoid() for gate in gates]
    return reduce(torch.add, map(torch.mul, logits, weights))


def stages_of(network: Network, early_exit: bool) -> list[Stage]:
    """Return a stage for each module with early exit, and otherwise one for them all."""
    return [Stage(network, k) for k in range(len(network.branches))] if early_exit else [Stage(network)]


def unsure(probabilities: Tensor, threshold: float) -> Tensor:
    """Return whether each image goes on to the next stage."""
    return probabilities.amax(-1) < threshold


@torch.no_grad()
def cascade(steps: Sequence[Step], threshold: float, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each image's logits, its features, and the index of the stage at which it stopped."""
    outputs = steps[0](*inputs)
    logits = outputs[0].clone()
    stopped = torch.zeros_like(logits[:, 0], dtype=torch.long)
    if len(steps) > 1 and len(rows := unsure(logits.softmax(1), threshold).nonzero()[:, 0]):
        logits[rows], _, later = cascade(steps[1:], threshold, inputs[0][rows], outputs[1][rows])
        stopped[rows] = later + 1
    return logits, outputs[-1], stopped


@torch.no_grad()
def stage_inputs(stages: Sequence[Step], images: Tensor) -> list[tuple[Tensor, ...]]:
    """Return what each stage is given when no image stops early."""
    inputs: list[tuple[Tensor, ...]] = [(images,)]
    for stage in stages[:-1]:
        inputs.append((images, stage(*inputs[-1])[1]))
    return inputs


@torch.no_grad()
def stage_macs(stages: Sequence[Stage]) -> list[int]:
    """Return the MACs that each stage spends on one image."""
    network = stages[0].network
    image = torch.zeros(1, *network.shape, device=network.mean.device)
    costs = []
    for stage in stages:
        with MacCounter() as counter:
            network.vote(image, stage.chosen)
        costs.append(counter.macs)
    return costs


def macs_by_exit(stages: Sequence[Stage]) -> list[int]:
    """Return the MACs spent on an image that stops at each stage."""
    return list(accumulate(stage_macs(stages)))
