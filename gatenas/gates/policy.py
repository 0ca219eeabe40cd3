"""When a training run looks at its module gates, and which modules then stay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from gatenas.gates.penalty import gate_loss
from gatenas.space.gate import Votes, above, strongest
from gatenas.space.recipe import Recipe

SHUT = 0.02
"""A gate whose score falls under this does not open again."""
KEEP_DEADLINE = 0.5
"""`recipe.keep` is enforced at this progress, so that the modules that stay have time to adapt."""
REVIEWS = 10
"""How many times in a run shut gates are looked for."""


@dataclass(frozen=True)
class GatePolicy:
    """The gate's part in one training run. Progress runs from 0 to 1."""

    recipe: Recipe
    steps: int
    """The length of the run."""
    prune: bool = False
    """Apply alpha at the end even if the recipe has no sparsity."""

    def loss(self, votes: Votes, labels: Tensor, ramp: Tensor, teacher: Tensor | None = None) -> Tensor:
        """Return the loss of one step. It reads no tensor's value, so it can be captured."""
        return gate_loss(votes, labels, self.recipe, ramp, teacher)

    def review_due(self, shares: Sequence[float], before: float, progress: float) -> bool:
        """Return whether a module may go now, given the active modules' mean shares since progress `before`."""
        if len(shares) <= self._fewest(len(shares)) or progress >= 1:
            return False
        scheduled = int(progress * REVIEWS) > int(before * REVIEWS)
        return self._over_keep(len(shares), progress) or (scheduled and min(shares) < self._shut * max(shares))

    def survivors(self, votes: Votes, progress: float, val_metric: Callable[[Votes], float]) -> list[int]:
        """Return the positions of the modules that stay, from their votes on validation images."""
        scores = votes.scores()
        if progress < 1:
            count = max(self._fewest(len(scores)), len(above(scores, self._shut)))
        else:
            count = len(above(scores, self.recipe.alpha if self.recipe.sparsity or self.prune else 0.0))
        if self.recipe.keep and self._over_keep(count, progress):
            count = self.recipe.keep
        # Without a gate every score is 1, so modules rank by how well they do alone.
        merit = [val_metric(votes.only([k])) for k in range(len(scores))] if votes.kind == "none" else scores
        return sorted(strongest(merit)[:count])

    @property
    def _shut(self) -> float:
        return min(SHUT, self.recipe.alpha)

    def _fewest(self, active: int) -> int:
        return 1 if self.recipe.sparsity else self.recipe.keep or active

    def _over_keep(self, active: int, progress: float) -> bool:
        return self.recipe.keep is not None and active > self.recipe.keep and progress >= KEEP_DEADLINE
