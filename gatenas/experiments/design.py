"""A survey's design: which networks it trains and in what order, and the effects that follow from their scores."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gatenas import stats
from gatenas.errors import GatenasError
from gatenas.runs.summary import SurveyEffect
from gatenas.space.choices import Space
from gatenas.space.spec import Architecture

MOST_COMBINATIONS = 20_000
Point = Mapping[str, Any]
"""One trial's value for each key that can change it: `groups` is absent where the block has none."""


class Design:
    """Every combination of a space's values, and a linear model with one term for each value."""

    def __init__(self, space: Space) -> None:
        varied = {key: space.values(key) for key in space.choices if len(space.values(key)) > 1}
        if (count := math.prod(map(len, varied.values()))) > MOST_COMBINATIONS:
            raise GatenasError(
                f"The space has {count:,} combinations, and a survey takes {MOST_COMBINATIONS:,}. Vary fewer keys."
            )
        grid = (dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values()))
        points = (space.sample(lambda key, _: values[key]) for values in grid)  # noqa: B023
        self.points: list[Point] = list({repr(point): point for point in points}.values())
        self.factors = {key: values for key, values in varied.items() if any(key in point for point in self.points)}
        if not self.factors:
            raise GatenasError(
                "A survey needs a key with two values or more, as in --set 'space.attention=[none, se]'."
            )
        self.terms = [(key, value) for key, values in self.factors.items() for value in values[1:]]

    def _matrix(self, points: Sequence[Point]) -> NDArray[np.float64]:
        """Each term is centred where its key applies, so a block's effect is its mean over groups and structures."""
        rows = [
            [
                1,
                *(
                    (point[key] == value) - 1 / len(self.factors[key]) if key in point else 0
                    for key, value in self.terms
                ),
            ]
            for point in points
        ]
        return np.array(rows, dtype=float).reshape(len(points), 1 + len(self.terms))

    def sequence(self) -> Iterator[Point]:
        """Yield trials without end, such that the design is balanced wherever it is stopped.

        Each takes the least used value of every key and, among such points, the one of which least is known: that of
        the highest leverage, as in a sequential D-optimal design.
        """
        rows = self._matrix(self.points)
        information = 1e-3 * np.eye(rows.shape[1])
        levels = [
            np.array([values.index(point[key]) if key in point else -1 for point in self.points])
            for key, values in self.factors.items()
        ]
        counts = [np.zeros(len(values)) for values in self.factors.values()]
        while True:
            excess = sum(np.append(used - used.min(), 0)[level] for used, level in zip(counts, levels, strict=True))
            leverage = (rows @ np.linalg.inv(information) * rows).sum(1)
            # Rounded, so that every machine breaks ties alike.
            chosen = int(np.lexsort((-(leverage / leverage.max()).round(6), excess))[0])
            information += np.outer(rows[chosen], rows[chosen])
            for used, level in zip(counts, levels, strict=True):
                used[level[chosen]] += level[chosen] >= 0
            yield self.points[chosen]

    def effects(
        self, points: Sequence[Point], runs: Sequence[stats.Run], labels: ArrayLike, metric: str
    ) -> list[SurveyEffect]:
        """Return each value's effect, by least squares. What the model leaves unexplained counts as noise."""
        matrix, scores = self._matrix(points), np.array([stats.metric_of(run, labels, metric) for run in runs])
        solver = np.linalg.pinv(matrix, 1e-9)
        freedom = len(points) - round(np.trace(solver @ matrix))
        noise = float(((scores - matrix @ solver @ scores) ** 2).sum()) / max(freedom, 1)
        counts, found = Counter(item for point in points for item in point.items()), list[SurveyEffect]()

        def estimate(key: str, value: Any) -> tuple[float | None, float | None, float | None]:
            if (key, value) not in self.terms:
                return 0.0, 0.0, 0.0
            weights = solver[term := 1 + self.terms.index((key, value))]
            if not (freedom and np.allclose(weights @ matrix, np.eye(len(solver))[term], atol=1e-6)):  # confounded
                return None, None, None
            variance = noise * float(weights @ weights)
            return stats.contrast(weights, runs, labels, metric, (variance, freedom), len(self.factors[key]) - 1)

        for key, values in self.factors.items():
            for value in values:
                trials, (effect, low, high) = counts[key, value], estimate(key, value)
                found.append(
                    SurveyEffect(
                        key=key, value=value, trials=trials, effect=effect, low=low, high=high, reference=values[0]
                    )
                )
        return found


def resized(keys: Point, target: int, size_of: Callable[[Architecture], int]) -> Architecture:
    """Return the network with these keys whose size is nearest to `target`. Only its stages' widths change."""
    outline = Architecture.parse({key: value for key, value in keys.items() if key not in ("attention", "groups")})
    draft = Architecture.model_construct(**keys)
    step = draft.groups if draft.grouped else 1
    sizes: dict[tuple[int, ...], int] = {}

    def build(widths: Sequence[int]) -> Architecture:
        return Architecture.parse({**keys, "widths": list(widths)})

    def size_at(widths: Sequence[float]) -> int:
        rounded = tuple(max(2, step, step * round(width / step)) for width in widths)
        sizes[rounded] = size_of(build(rounded))
        return sizes[rounded]

    def nearest() -> tuple[int, ...]:
        return min(sizes, key=lambda widths: abs(math.log(sizes[widths] / target)))

    scale = outline.modules**-0.5
    for _ in range(3):  # size grows with the square of the width
        scale *= math.sqrt(target / size_at([scale * width for width in outline.stage_widths]))
    # Widths move in whole groups, which is coarse. The last stage is the widest, so it takes up what remains.
    *early, last = widths = nearest()
    if slope := (size_at([*early, last + step]) - sizes[widths]) / step:
        size_at([*early, last + (target - sizes[widths]) / slope])
    return build(nearest())
