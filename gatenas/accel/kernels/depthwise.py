"""Depthwise convolutions with square filters, on channels that fill whole vectors.

These hold a MobileNet's widest feature maps, so the layers on either side are applied in the same pass over memory.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gatenas.accel.kernels.compiler import Kernel, Thread, blank, buffers, dense, round_up
from gatenas.accel.kernels.language import LANES, Array, Int, Real, Variable, loop, typed, when
from gatenas.accel.kernels.norm import Norm, Normaliser

BLOCK = 5
"""Neighbouring outputs that are summed at once."""
READ_AT_ONCE = 4
NORM_ROWS = 4
"""Gradients for each channel, beside its filter's: a weight's and a bias's for each of two BatchNorms."""
AHEAD = 32
"""Channels. A pixel's lie too far from the next pixel's for the processor to foresee that they will be read."""


class Window(NamedTuple):
    """Where a filter goes: its stride, the padding above and to the left, and the output's size."""

    stride: int
    top: int
    left: int
    rows: int
    columns: int


class Fused(NamedTuple):
    """The layers around a convolution, in order. Both BatchNorms must have fixed statistics."""

    before: Norm | None = None
    after: Norm | None = None
    excite: Callable[[Tensor], Tensor] | None = None
    """Squeeze-and-excitation's scales, from the means of `after`'s output. It has no slope where a scale is zero."""

    def constants(self, x: Tensor, weight: Tensor, window: Window) -> dict[str, Any]:
        """Return what the kernels are compiled for."""
        before, after = (norm.activation if norm else "" for norm in (self.before, self.after))
        shape = {"side": weight.shape[2], "stride": window.stride}
        return shape | {"before": before, "after": after, "bfloat16": x.dtype is torch.bfloat16}


@Kernel
def _convolve(
    thread: Thread,
    scratch: Array,
    apart: Int,
    x: Array,
    y: Array,
    convolved: Array,
    pooled: Array,
    taps: Array,
    stats_before: Array,
    stats_after: Array,
    count: Int,
    channels: Int,
    height: Int,
    width: Int,
    top: Int,
    left: Int,
    rows: Int,
    columns: Int,
    pitch: Int,
    saves: Int,
    *,
    side: int,
    stride: int,
    before: str,
    after: str,
    bfloat16: bool,
) -> None:
    """Keep the last `side` rows of the input, padded, in a ring. In it, each vector of channels has `pitch` pixels.

    `before` and `after` name the activations of the BatchNorms on either side, if there are any. With an `after`, each
    image's output is summed into `pooled`, and `saves` keeps that BatchNorm's input in `convolved`.
    """
    x, y, convolved = (typed(array, bfloat16) for array in (x, y, convolved))
    ring, slot = scratch + thread.number * apart, pitch * channels
    ring.clear(slot * side)
    for image in loop(*thread.share(count)):
        loaded = Variable(Int.of(0))
        for row in loop(0, rows):
            first = row * stride - top
            last = (first + side).at_most(height)
            for line in loop(loaded.value, last):
                source, target = x + (image * height + line) * width * channels, ring + line % side * slot
                for column in loop(0, width, READ_AT_ONCE):
                    pixels = [(column + k).at_most(width - 1) for k in range(READ_AT_ONCE)]
                    for channel in loop(0, channels, LANES):
                        norm = Normaliser(stats_before, channels, channel, before)
                        values = norm.each([source[pixel * channels + channel] for pixel in pixels])
                        for pixel, value in zip(pixels, values, strict=True):
                            target[channel * pitch + (pixel + left) * LANES] = value
            loaded.value = last
            for column in loop(0, columns, BLOCK):
                start = ((image * rows + row) * columns + column) * channels
                for channel in loop(0, channels, LANES):
                    totals = [Variable(Real.zeros()) for _ in range(BLOCK)]
                    for line in loop(first.at_least(0), last):
                        source = ring + line % side * slot + channel * pitch + column * (stride * LANES)
                        filter_row = taps + channel * (side * side) + (line - first) * (side * LANES)
                        weights = [filter_row[k * LANES] for k in range(side)]
                        for place in range((BLOCK - 1) * stride + side):
                            value = source[place * LANES]
                            for k, total in enumerate(totals):
                                if 0 <= place - k * stride < side:
                                    total.value += value * weights[place - k * stride]
                    finish, added = Normaliser(stats_after, channels, channel, after), Variable(Real.zeros())
                    for k, result in enumerate(finish.each([total.value for total in totals])):
                        with when(column + k < columns):
                            y[start + channels * k + channel] = result
                            if after:
                                added.value += result
                                with when(saves > 0):
                                    convolved[start + channels * k + channel] = totals[k].value
                    if after:
                        pooled[image * channels + channel] += added.value


@Kernel
def _gradients(
    thread: Thread,
    scratch: Array,
    apart: Int,
    x: Array,
    convolved: Array,
    dy: Array,
    scales: Array,
    dpooled: Array,
    taps: Array,
    stats_before: Array,
    stats_after: Array,
    dx: Array,
    sums: Array,
    count: Int,
    channels: Int,
    height: Int,
    width: Int,
    top: Int,
    left: Int,
    rows: Int,
    columns: Int,
    *,
    side: int,
    stride: int,
    before: str,
    after: str,
    bfloat16: bool,
) -> None:
    """Take one vector of one image's channels at a time, in padded float32 planes that stay in the nearest cache.

    The output's gradient is `dy * scales + dpooled`. A thread's `sums` have a row for each tap, and two for each norm.
    """
    x, convolved, dy, dx = (typed(array, bfloat16) for array in (x, convolved, dy, dx))
    pitch, area = (width + (side - 1)) * LANES, (height + (side - 1)) * (width + (side - 1)) * LANES
    inputs = scratch + thread.number * apart
    input_grads, output_grads = inputs + area, inputs + area * 2
    sums += thread.number * (side * side + NORM_ROWS) * channels
    sums.clear(channels * (side * side + NORM_ROWS))
    inputs.clear(area)

    def pixels(first: Int) -> Iterator[tuple[Int, Int]]:
        for row in loop(0, height):
            for column in loop(0, width):
                yield first + (row * width + column) * channels, (row + top) * pitch + (column + left) * LANES

    for image in loop(*thread.share(count)):
        for channel in loop(0, channels, LANES):
            first = image * height * width * channels + channel
            norm = Normaliser(stats_before, channels, channel, before)
            for place, padded in pixels(first):
                inputs[padded] = norm(x[place])
                (x + place + AHEAD).fetch()
                (dx + place + AHEAD).fetch()
            norm = Normaliser(stats_after, channels, channel, after)
            scale, shift = scales[image * channels + channel], dpooled[image * channels + channel]
            for pixel in loop(0, rows * columns):
                place = (image * rows * columns + pixel) * channels + channel
                output_grads[pixel * LANES] = norm.backward(convolved[place], dy[place] * scale + shift)
                (dy + place + AHEAD).fetch()
                (convolved + place + AHEAD).fetch()
            norm.add_gradients(sums + channels * (side * side + 2) + channel, channels)
            input_grads.clear(area)
            for y in loop(0, side):  # a row of the filter, and of its gradient, is held in registers
                places = [(y * side + across) * channels + channel for across in range(side)]
                weights, totals = [taps[place] for place in places], [Variable(sums[place]) for place in places]
                for row in loop(0, rows):
                    line = (row * stride + y) * pitch
                    # The input's gradients that later columns still add to, as the window slides along.
                    open_sums = [Variable(Real.zeros()) for _ in range(max(side, stride))]
                    for column in loop(0, columns):
                        gradient = output_grads[(row * columns + column) * LANES]
                        start = line + column * (stride * LANES)
                        window = [one.value for one in open_sums]
                        for k in range(side):
                            totals[k].value += gradient * inputs[start + k * LANES]
                            window[k] += gradient * weights[k]
                        for k in range(min(side, stride)):
                            input_grads[start + k * LANES] += window[k]
                        for one, value in zip(open_sums, window[stride:] + [Real.zeros()] * stride, strict=True):
                            one.value = value
                    for k in range(side - stride):
                        input_grads[line + (columns * stride + k) * LANES] += open_sums[k].value
                for place, total in zip(places, totals, strict=True):
                    sums[place] = total.value
            norm = Normaliser(stats_before, channels, channel, before)
            for place, padded in pixels(first):
                dx[place] = norm.backward(x[place], input_grads[padded])
            norm.add_gradients(sums + channels * (side * side) + channel, channels)


@Kernel
def _dot_products(
    thread: Thread, sums: Array, y: Array, dy: Array, count: Int, channels: Int, pixels: Int, *, bfloat16: bool
) -> None:
    y, dy = typed(y, bfloat16), typed(dy, bfloat16)
    for image in loop(*thread.share(count)):
        for start in loop(image * pixels * channels, (image + 1) * pixels * channels, channels):
            for channel in loop(0, channels, LANES):
                sums[image * channels + channel] += y[start + channel] * dy[start + channel]


def _forward(x: Tensor, weight: Tensor, window: Window, fused: Fused, saves: bool) -> tuple[Any, ...]:
    """Return the output before any excitation, its means, and what the gradients need."""
    (count, channels, _, width), side, (stride, *place) = x.shape, weight.shape[2], window
    y, pooled = blank(count, channels, window.rows, window.columns, x.dtype), weight.new_zeros(count, channels, 1, 1)
    convolved = torch.empty_like(y) if saves and fused.after else None
    taps = weight.reshape(-1, LANES, side * side).mT.contiguous()
    pitch = max(window.left + width, (round_up(window.columns, BLOCK) - 1) * stride + side)
    stats = [norm.statistics(x) if norm else weight.new_zeros(4, channels) for norm in (fused.before, fused.after)]
    arrays = x, y, y if convolved is None else convolved, pooled, taps, *stats
    _convolve(
        *buffers(side * pitch * channels), *arrays, *x.shape, *place, pitch, saves, **fused.constants(x, weight, window)
    )
    return y, pooled / (window.rows * window.columns), convolved, *stats


def depthwise(x: Tensor, weight: Tensor, window: Window, fused: Fused, *parameters: Tensor) -> Tensor:
    """Return the convolution. The padding of an axis must add up to less than the filter's side.

    `parameters` are those of the `fused` layers, in their order.
    """
    if torch.is_grad_enabled():
        return Depthwise.apply(dense(x), weight, window, fused, *parameters)
    y, means, *_ = _forward(dense(x), weight, window, fused, saves=False)
    return y.mul_(fused.excite(means)) if fused.excite else y


def _excitation_gradients(y: Tensor, dy: Tensor, scales: Tensor, sources: Sequence[Tensor]) -> list[Any]:
    """Return the gradients of what `scales` came from, or None for what is frozen. `y` has been scaled by them."""
    products = torch.zeros(scales.shape, dtype=torch.float32, device="cpu")
    _dot_products(products, y, dy, *y.shape[:2], y[0, 0].numel(), bfloat16=y.dtype is torch.bfloat16)
    dscales = (products / scales).where(scales > 0, 0).to(scales.dtype)
    learning = [source for source in sources if source.requires_grad]
    found = iter(torch.autograd.grad(scales, learning, dscales, retain_graph=True))
    return [next(found) if source.requires_grad else None for source in sources]


class Depthwise(torch.autograd.Function):
    """`depthwise` with gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, window: Window, fused: Fused, *parameters: Tensor) -> Tensor:
        y, means, *needed = _forward(x, weight, window, fused, saves=True)
        ctx.window, ctx.fused = window, fused
        if fused.excite:
            with torch.enable_grad():
                ctx.scales = fused.excite(means.requires_grad_())
            ctx.excited_by = means, *parameters[4 if fused.before else 2 :]
            y.mul_(ctx.scales)
        ctx.save_for_backward(x, weight, y if fused.excite else None, *needed)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y, convolved, *stats = ctx.saved_tensors
        dy, fused, side, (_, *place) = dense(dy), ctx.fused, weight.shape[2], ctx.window
        scales, dpooled, excitation = weight.new_ones(x.shape[:2]), weight.new_zeros(x.shape[:2]), []
        if fused.excite:
            dmeans, *excitation = _excitation_gradients(y, dy, ctx.scales, ctx.excited_by)
            scales, dpooled = (one.float().flatten(1).contiguous() for one in (ctx.scales, dmeans / y[0, 0].numel()))
        dx, sums = torch.empty_like(x), weight.new_empty(torch.get_num_threads(), side * side + NORM_ROWS, x.shape[1])
        scratch = buffers(3 * LANES * (x.shape[2] + side - 1) * (x.shape[3] + side - 1))
        arrays = x, dy if convolved is None else convolved, dy, scales, dpooled, weight.flatten(1).T.contiguous()
        _gradients(*scratch, *arrays, *stats, dx, sums, *x.shape, *place, **fused.constants(x, weight, ctx.window))
        dtaps, before, after = sums.sum(0).split([side * side, 2, 2])
        norms = [*(before if fused.before else ()), *(after if fused.after else ())]
        return dx, dtaps.T.reshape(weight.shape), None, None, *norms, *excitation
