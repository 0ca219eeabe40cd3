"""Products of small matrices, which BLAS and oneDNN spend more time packing than multiplying."""

from typing import NamedTuple

from torch import Tensor

from gatenas.accel.kernels.compiler import Kernel, Thread
from gatenas.accel.kernels.language import LANES, Array, Int, Real, Variable, loop, when

DEPTH_BLOCK = 128
"""How much of the inner size is done at once, so that it stays in the first cache."""


class Matrix(NamedTuple):
    """Floats that are `down` apart from row to row, and `across` apart within a row."""

    data: Array
    down: Int | int
    across: Int | int = 1


def multiply(
    out: Matrix, left: Matrix, right: Matrix, shape: tuple[Int, Int, Int], block: int, add: Int | bool
) -> None:
    """Write `left @ right` to `out`, or `add` it there. `shape` is its rows, the inner size, and its columns.

    A `block` of rows is held in registers. Rows of `out` and `right` need room for a whole number of vectors.
    """
    rows, depth, columns = shape

    def panel(column: Int, vectors: int) -> None:
        for top in loop(0, rows, block):
            lines = [(top + row).at_most(rows - 1) for row in range(block)]  # the last may be done several times
            places = [out.data + line * out.down + column + v * LANES for line in lines for v in range(vectors)]
            sums = [Variable(Real.zeros()) for _ in places]
            with when(Int.of(add) > 0):
                for total, place in zip(sums, places, strict=True):
                    total.value = place[0]
            starts = [left.data + line * left.down for line in lines]
            for inner in loop(0, depth):
                others = [(right.data + column + inner * right.down)[v * LANES] for v in range(vectors)]
                for row, start in enumerate(starts):
                    factor = start.one(inner * left.across).spread()
                    for total, other in zip(sums[row * vectors :], others, strict=False):
                        total.value += factor * other
            for total, place in zip(sums, places, strict=True):
                place[0] = total.value

    pairs = (columns + (LANES - 1)) // (2 * LANES) * (2 * LANES)
    for column in loop(0, pairs, 2 * LANES):
        panel(column, 2)
    with when(pairs < columns):
        panel(pairs, 1)


@Kernel
def _products(
    thread: Thread,
    out: Array,
    left: Array,
    right: Array,
    count: Int,
    rows: Int,
    depth: Int,
    columns: Int,
    left_step: Int,
    left_down: Int,
    left_across: Int,
    right_step: Int,
    add: Int,
    *,
    block: int,
) -> None:
    for index in loop(*thread.share(count)):
        for start in loop(0, depth, DEPTH_BLOCK):
            multiply(
                Matrix(out + index * rows * columns, columns),
                Matrix(left + index * left_step + start * left_across, left_down, left_across),
                Matrix(right + index * right_step + start * columns, columns),
                (rows, (depth - start).at_most(DEPTH_BLOCK), columns),
                block=block,
                add=add.at_least(start),  # a later block always adds
            )


def products(left: Tensor, right: Tensor, onto: Tensor | None = None) -> Tensor:
    """Return `left @ right` for stacks of matrices, added `onto` a contiguous stack if one is given.

    Either stack may be a single matrix. The columns of `right` must fill whole vectors.
    """
    (lefts, rows, depth), (rights, _, columns), (step, down, across) = left.shape, right.shape, left.stride()
    count = max(lefts, rights)
    out = right.new_empty(count, rows, columns) if onto is None else onto
    steps = step * (lefts > 1), down, across, depth * columns * (rights > 1)
    block = 6 if rows > 64 else 4  # 6 is quicker, but divides no usual number of channels
    _products(out, left, right.contiguous(), count, rows, depth, columns, *steps, onto is not None, block=block)
    return out
