"""The loss that makes gates close and lets each module stand alone."""

import torch.nn.functional as F
from torch import Tensor

from gatenas.space.gate import Votes
from gatenas.space.recipe import Recipe

KEEP_WEIGHT = 0.1
"""Under `recipe.keep`, the weight of sum(sqrt(share)) over the modules that are to go."""
TEMPERATURE = 2.0
"""Of the softmax, for distillation and for importance scores."""


def distillation_loss(logits: Tensor, teacher: Tensor) -> Tensor:
    """Return the cross-entropy against a teacher's softened probabilities."""
    return TEMPERATURE**2 * F.cross_entropy(logits / TEMPERATURE, (teacher / TEMPERATURE).softmax(1))


def _task_loss(logits: Tensor, labels: Tensor, recipe: Recipe, teacher: Tensor | None) -> Tensor:
    loss = F.cross_entropy(logits, labels, label_smoothing=recipe.label_smoothing)
    if teacher is None:
        return loss
    return (loss + distillation_loss(logits, teacher)) / 2


def gate_loss(votes: Votes, labels: Tensor, recipe: Recipe, ramp: Tensor, teacher: Tensor | None = None) -> Tensor:
    """Return half the fused answer's loss, half the modules' own, and a smooth count of the modules in use.

    Gates under the fused loss alone stay open, and an L1 penalty shrinks them all alike. The square root of a share
    is steep near zero, so it shuts the weak ones.
    """
    loss = _task_loss(votes.fused(), labels, recipe, teacher)
    modules = len(votes.logits)
    if modules == 1:
        return loss
    shares = votes.shares().mean(1)
    if recipe.module_loss != "none":
        weights = shares.detach() if recipe.module_loss == "share" else [1 / modules] * modules
        alone = sum(
            w * _task_loss(logits, labels, recipe, teacher) for w, logits in zip(weights, votes.logits, strict=True)
        )
        loss = (loss + alone) / 2
    roots = (shares + 1e-8).sqrt()
    if recipe.sparsity:
        loss = loss + recipe.sparsity * ramp * roots.sum() ** 2
    if recipe.keep and recipe.keep < modules:
        loss = loss + KEEP_WEIGHT * ramp * roots.topk(modules - recipe.keep, largest=False).values.sum()
    return loss
