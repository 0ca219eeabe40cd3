"""3x3 convolutions by Winograd's F(4x4, 3x3), which needs 36 products where the direct way needs 144.

An image is cut into tiles of 4 x 4 pixels, and a row of tiles is a strip. A tile with its border is transformed into
36 planes. In each, the convolution is one matrix product over the channels, and a second transform turns the planes
back into pixels. A thread takes a few strips at a time, so that all this stays in its cache.
(Lavin and Gray, Fast Algorithms for Convolutional Neural Networks, 2016.)
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from gatenas.accel.kernels.compiler import Kernel, Thread, blank, buffers, dense, round_up
from gatenas.accel.kernels.language import LANES, Array, Int, Real, either, loop, when
from gatenas.accel.kernels.norm import Norm, Normaliser
from gatenas.accel.kernels.product import Matrix, multiply

TILE, PLANES = 4, 36
TILES_AT_ONCE = 36
CACHE_LINE = 16

Transform = Callable[..., Sequence[Real]]
Count = TypeVar("Count", Int, int)


def _from_pixels(a: Real, b: Real, c: Real, d: Real, e: Real, f: Real) -> Sequence[Real]:
    even, odd, near, far = e - c * 4.0, d - b * 4.0, e - c, d - b
    return (a - c) * 4.0 + near, even + odd, even - odd, near + far * 2.0, near - far * 2.0, (f - d) - far * 4.0


def _to_pixels(a: Real, b: Real, c: Real, d: Real, e: Real, f: Real) -> Sequence[Real]:
    even, odd, outer_even, outer_odd = b + c, b - c, d + e, d - e
    return a + even + outer_even, odd + outer_odd * 2.0, even + outer_even * 4.0, odd + outer_odd * 8.0 + f


def _from_gradient(a: Real, b: Real, c: Real, d: Real) -> Sequence[Real]:
    """The transpose of `_to_pixels`."""
    even, odd, outer_even, outer_odd = a + c, b + d, a + c * 4.0, b + d * 4.0
    return a, even + odd, even - odd, outer_even + outer_odd * 2.0, outer_even - outer_odd * 2.0, d


def _from_filter(a: Real, b: Real, c: Real) -> Sequence[Real]:
    even, outer = (a + c) * (-1 / 6), a * (1 / 24) + c * (1 / 6)
    return a * 0.25, even - b * (1 / 6), even + b * (1 / 6), outer + b * (1 / 12), outer - b * (1 / 12), c


def _to_filter(a: Real, b: Real, c: Real, d: Real, e: Real, f: Real) -> Sequence[Real]:
    """The transpose of `_from_filter`."""
    even, outer = (b + c) * (-1 / 6), d + e
    return a * 0.25 + even + outer * (1 / 24), (c - b) * (1 / 6) + (d - e) * (1 / 12), even + outer * (1 / 6) + f


def _apart(floats: Count) -> Count:
    """Return how far apart such planes lie: an odd number of cache lines, so that they do not evict each other."""
    return round_up(floats, 2 * CACHE_LINE) + CACHE_LINE


class Side(NamedTuple, Generic[Count]):
    """The layout of one side of a convolution, its input or its output, in a thread's scratch memory.

    First come the planes, each of tiles x padded channels, then the rows of a strip that is being read, with a
    border of zeros, and last those of a strip that is being written.
    """

    height: Count
    width: Count
    channels: Count

    @property
    def across(self) -> Count:
        """Tiles in a strip."""
        return (self.width + (TILE - 1)) // TILE

    @property
    def down(self) -> Count:
        """Strips in an image."""
        return (self.height + (TILE - 1)) // TILE

    @property
    def strips(self) -> Count:
        """Strips that are worked on at once."""
        return (self.across + (TILES_AT_ONCE - 1)) // self.across

    @property
    def padded(self) -> Count:
        return round_up(self.channels, LANES)

    @property
    def plane(self) -> Count:
        return _apart(self.strips * self.across * self.padded)

    @property
    def pitch(self) -> Count:
        """From one of the strip's rows to the next, with room for a vector that overruns the last pixel."""
        return round_up((self.across * TILE + 2) * self.channels + LANES, LANES)

    @property
    def size(self) -> Count:
        return self.plane * PLANES + self.pitch * (2 * TILE + 2)


def _both_ways(transform: Transform, count: int, read: Callable[[int, int], Real]) -> Iterator[Sequence[Real]]:
    """Yield the rows of a square of vectors that has been transformed down its columns and then along its rows."""
    columns = [transform(*(read(row, column) for row in range(count))) for column in range(count)]
    return (transform(*row) for row in zip(*columns, strict=True))


def _read_row(target: Array, source: Array, side: Side[Int], stats: Array, normalise: Int) -> None:
    """Copy a row of pixels, through a BatchNorm and ReLU if `normalise` holds."""
    line = side.width * side.channels
    with either(normalise) as (fused, plain):
        with fused:
            for channel in loop(0, side.channels, LANES):
                apply = Normaliser(stats, side.channels, channel, "ReLU")
                for place in loop(channel, line, side.channels):
                    target[place] = apply(source[place])
        with plain:
            target.copy(source, line)


def _gather(
    planes: Array, images: Array, side: Side[Int], first: Int, last: Int, stats: Array, normalise: Int, border: int
) -> None:
    """Transform some strips into planes: with their `border` to be filtered, and without to act as the filter."""
    height, width, channels = side
    across, down, padded, plane, pitch = side.across, side.down, side.padded, side.plane, side.pitch
    rows, line = planes + plane * PLANES, width * channels
    for strip in loop(first, last):
        for row in loop(0, TILE + 2 * border):
            y, target = strip % down * TILE + row - border, rows + row * pitch + channels * border
            with either((y > -1) & (y < height)) as (inside, outside):
                with inside:
                    _read_row(target, images + (strip // down * height + y) * line, side, stats, normalise)
                with outside:
                    target.clear(line)
        for tile in loop(0, across):
            for channel in loop(0, channels, LANES):
                corner = rows + tile * TILE * channels + channel
                target = planes + ((strip - first) * across + tile) * padded + channel
                transform = _from_pixels if border else _from_gradient
                for values in _both_ways(transform, TILE + 2 * border, lambda y, x: corner[pitch * y + channels * x]):
                    for value in values:
                        target[0] = value
                        target += plane


def _scatter(images: Array, planes: Array, side: Side[Int], first: Int, last: Int) -> None:
    """Transform planes into the pixels of some strips."""
    height, width, channels = side
    across, down, padded, plane, pitch = side.across, side.down, side.padded, side.plane, side.pitch
    rows, line = planes + plane * PLANES + pitch * (TILE + 2), width * channels
    for strip in loop(first, last):
        for tile in loop(0, across):
            # The last vector may overrun into the next pixel, so it goes first and is then overwritten.
            for back in loop(LANES, padded + 1, LANES):
                source = planes + ((strip - first) * across + tile) * padded + (padded - back)
                corner = rows + tile * TILE * channels + (padded - back)
                for y, values in enumerate(_both_ways(_to_pixels, 6, lambda y, x: source[plane * (6 * y + x)])):
                    for x, value in enumerate(values):
                        corner[pitch * y + channels * x] = value
        top = strip % down * TILE
        for row in loop(0, (height - top).at_most(TILE)):
            (images + (strip // down * height + top + row) * line).copy(rows + row * pitch, line)


def _look_ahead(images: Array, side: Side[Int], strip: Int, plane: Int) -> None:
    """While a plane is multiplied, fetch a 36th of the pixels of the block that starts at `strip`."""
    line = side.width * side.channels
    start = images + (strip // side.down * side.height + strip % side.down * TILE) * line
    part = round_up((side.strips * TILE + 1) * line // PLANES, CACHE_LINE)
    for offset in loop(plane * part, (plane + 1) * part, CACHE_LINE):
        (start + offset).fetch()


@Kernel
def _convolve(
    thread: Thread,
    scratch: Array,
    stride: Int,
    x: Array,
    y: Array,
    filters: Array,
    other: Array,
    sums: Array,
    stats: Array,
    count: Int,
    inputs: Int,
    height: Int,
    width: Int,
    outputs: Int,
    convolves: Int,
    correlates: Int,
    normalises: Int,
) -> None:
    """Write to `y` what `filters` make of `x`, and to `sums` the correlation of `x` with `other`, which is like `y`.

    Backwards, `x` is the output's gradient and `other` the input, so one transform of `x` serves both gradients.
    """
    inner, outer = Side(height, width, inputs), Side(height, width, outputs)
    before, size = scratch + thread.number * stride, _apart(inputs * outer.padded)
    after, sums = before + inner.size, sums + thread.number * PLANES * size
    for planes, side in ((before, inner), (after, outer)):
        (planes + side.plane * PLANES).clear(side.pitch * (TILE + 2))
    with when(correlates > 0):
        sums.clear(size * PLANES)
    start, stop = thread.share(count * inner.down)
    for first in loop(start, stop, inner.strips):
        last = (first + inner.strips).at_most(stop)
        tiles = (last - first) * inner.across
        _gather(before, x, inner, first, last, stats, normalises > correlates, border=1)
        with when(correlates > 0):
            _gather(after, other, outer, first, last, stats, normalises > 0, border=0)
        for plane in loop(0, PLANES):
            left, out = before + plane * inner.plane, Matrix(after + plane * outer.plane, outer.padded)
            _look_ahead(x, inner, last, plane)
            with when(correlates > 0):
                _look_ahead(other, outer, last, plane)
                total = Matrix(sums + plane * size, outer.padded)
                multiply(total, Matrix(left, 1, inner.padded), out, (inputs, tiles, outputs), block=4, add=True)
            with when(convolves > 0):
                _look_ahead(y, outer, first, plane)
                right = Matrix(filters + plane * size, outer.padded)
                multiply(out, Matrix(left, inner.padded), right, (tiles, inputs, outputs), block=6, add=False)
        with when(convolves > 0):
            _scatter(y, after, outer, first, last)


@Kernel
def _filter_planes(
    thread: Thread, planes: Array, weight: Array, rows: Int, columns: Int, down: Int, across: Int, first: Int, tap: Int
) -> None:
    """Transform filters into 36 matrices. A filter's nine weights start at `first`, and are `tap` apart."""
    padded = round_up(columns, LANES)
    for row in loop(*thread.share(rows)):
        for column in loop(0, columns, LANES):
            lanes = [(column + lane).at_most(columns - 1) * across for lane in range(LANES)]
            source, target = weight + row * down + first, planes + row * padded + column
            for values in _both_ways(_from_filter, 3, lambda y, x: (source + tap * (3 * y + x)).pick(lanes)):
                for value in values:
                    target[0] = value
                    target += _apart(rows * padded)


@Kernel
def _filter_gradient(thread: Thread, taps: Array, sums: Array, outputs: Int, padded: Int) -> None:
    """Add up the threads' sums, and transform them into outputs x 3 x 3 x padded inputs, turned half round."""
    size = _apart(outputs * padded)
    for output in loop(*thread.share(outputs)):
        for plane in loop(0, size * PLANES, size):
            line = sums + plane + output * padded
            for other in loop(1, thread.total):
                for column in loop(0, padded, LANES):
                    line[column] += line[other * PLANES * size + column]
        for column in loop(0, padded, LANES):
            source, target = sums + output * padded + column, taps + output * 9 * padded + column
            for y, values in enumerate(_both_ways(_to_filter, 6, lambda y, x: source[size * (6 * y + x)])):
                for x, value in enumerate(values):
                    target[padded * (8 - 3 * y - x)] = value


@cache
def _room(height: int, width: int, inputs: int, outputs: int) -> int:
    return Side(height, width, inputs).size + Side(height, width, outputs).size


def _run(
    x: Tensor, weight: Tensor, outputs: int, steps: Sequence[int], stats: Tensor | None, other: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return `x` convolved with `weight`, if there are `steps` to read it by, and correlated with `other`, if given."""
    count, inputs, height, width = x.shape
    padded = round_up(outputs, LANES)
    planes = PLANES, _apart(inputs * padded)
    y = filters = sums = taps = x  # which stands in for whatever is not used
    if steps:
        y, filters = blank(count, outputs, height, width), x.new_empty(planes)
        _filter_planes(filters, weight, inputs, outputs, *steps)
    if other is not None:
        sums, taps = x.new_empty(torch.get_num_threads(), *planes), blank(inputs, padded, 3, 3)
    arrays = (0 if one is None else one for one in (x, y, filters, other, sums, stats))
    flags = bool(steps), other is not None, stats is not None
    _convolve(*buffers(_room(height, width, inputs, outputs)), *arrays, *x.shape, outputs, *flags)
    if other is not None:
        _filter_gradient(taps, sums, inputs, padded)
    return y, taps if padded == outputs else taps[:, :outputs]


class Winograd(torch.autograd.Function):
    """A padded 3x3 convolution of stride 1, with no bias.

    With a `norm`, which must end in ReLU on channels that fill whole vectors, it convolves that layer's output without
    ever storing it. `affine` is then the layer's weight and bias.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, norm: Norm | None = None, *affine: Tensor) -> Tensor:
        x, weight, (outputs, inputs, _, _) = dense(x), dense(weight), weight.shape
        ctx.norm, ctx.training = norm, norm and norm.layer.training
        ctx.save_for_backward(x, weight, stats := norm.statistics(x) if norm else None)
        return _run(x, weight, outputs, (1, 9 * inputs, 0, inputs), stats)[0]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, stats = ctx.saved_tensors
        inputs, wanted = x.shape[1], ctx.needs_input_grad[0] or ctx.norm
        # The input's gradient is the output's, convolved with the filters turned half round.
        dx, dweight = _run(dense(dy), weight, inputs, (9 * inputs, 1, 8 * inputs, -inputs) if wanted else (), stats, x)
        if not ctx.norm:
            return dx if wanted else None, dweight, None
        dx, *affine = ctx.norm.gradients(x, stats, ctx.training, dx)
        return dx, dweight, None, *affine
