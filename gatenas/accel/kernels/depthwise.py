"""Depthwise convolutions with square filters, on channels that fill whole vectors."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gatenas.accel.kernels.compiler import Kernel, Thread, blank, buffers, dense, round_up
from gatenas.accel.kernels.language import LANES, Array, Int, Real, Variable, loop, typed, when
from gatenas.accel.kernels.norm import Norm, normaliser

BLOCK = 5
"""Neighbouring outputs that are summed at once."""


class Window(NamedTuple):
    """Where a filter goes: its stride, the padding above and to the left, and the output's size."""

    stride: int
    top: int
    left: int
    rows: int
    columns: int


@Kernel
def _convolve(
    thread: Thread,
    scratch: Array,
    apart: Int,
    x: Array,
    y: Array,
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
    *,
    side: int,
    stride: int,
    before: str,
    after: str,
    bfloat16: bool,
) -> None:
    """Keep the last `side` rows of the input, padded, in a ring. In it, each vector of channels has `pitch` pixels.

    `before` and `after` name the activations of the BatchNorms on either side, if there are any.
    """
    x, y = typed(x, bfloat16), typed(y, bfloat16)
    ring, slot = scratch + thread.number * apart, pitch * channels
    ring.clear(slot * side)
    for image in loop(*thread.share(count)):
        loaded = Variable(Int.of(0))
        for row in loop(0, rows):
            first = row * stride - top
            last = (first + side).at_most(height)
            for line in loop(loaded.value, last):
                for column in loop(0, width):
                    source = x + ((image * height + line) * width + column) * channels
                    target = ring + line % side * slot + (column + left) * LANES
                    for channel in loop(0, channels, LANES):
                        value = source[channel]
                        target[channel * pitch] = (
                            normaliser(stats_before, channels, channel, before)(value) if before else value
                        )
            loaded.value = last
            for column in loop(0, columns, BLOCK):
                target = y + ((image * rows + row) * columns + column) * channels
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
                    finish = normaliser(stats_after, channels, channel, after) if after else lambda value: value
                    for k, result in enumerate([finish(total.value) for total in totals]):
                        with when(column + k < columns):
                            target[channels * k + channel] = result


@Kernel
def _gradients(
    thread: Thread,
    scratch: Array,
    apart: Int,
    x: Array,
    dy: Array,
    taps: Array,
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
    bfloat16: bool,
) -> None:
    """Take one vector of one image's channels at a time, in padded float32 planes that stay in the nearest cache."""
    x, dy, dx = (typed(array, bfloat16) for array in (x, dy, dx))
    pitch, area = (width + (side - 1)) * LANES, (height + (side - 1)) * (width + (side - 1)) * LANES
    inputs = scratch + thread.number * apart
    input_grads, output_grads = inputs + area, inputs + area * 2
    sums += thread.number * side * side * channels
    sums.clear(channels * (side * side))
    inputs.clear(area)

    def pixels(first: Int) -> Iterator[tuple[Int, Int]]:
        for row in loop(0, height):
            for column in loop(0, width):
                yield first + (row * width + column) * channels, (row + top) * pitch + (column + left) * LANES

    for image in loop(*thread.share(count)):
        for channel in loop(0, channels, LANES):
            first = image * height * width * channels + channel
            for place, padded in pixels(first):
                inputs[padded] = x[place]
            for pixel in loop(0, rows * columns):
                output_grads[pixel * LANES] = dy[(image * rows * columns + pixel) * channels + channel]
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
            for place, padded in pixels(first):
                dx[place] = input_grads[padded]


def depthwise(
    x: Tensor, weight: Tensor, window: Window, before: Norm | None = None, after: Norm | None = None
) -> Tensor:
    """Return the convolution of dense images, with no gradient. Norms on either side must have fixed statistics."""
    (count, channels, _, width), side, (stride, *place) = x.shape, weight.shape[2], window
    y = blank(count, channels, window.rows, window.columns, x.dtype)
    taps = weight.reshape(-1, LANES, side * side).mT.contiguous()
    pitch = max(window.left + width, (round_up(window.columns, BLOCK) - 1) * stride + side)
    stats = [norm.statistics(x) if norm else x for norm in (before, after)]
    constants = {"before": before.activation if before else "", "after": after.activation if after else ""}
    given: list[Tensor | int] = [*buffers(side * pitch * channels), x, y, taps, *stats, *x.shape, *place, pitch]
    _convolve(*given, side=side, stride=stride, bfloat16=x.dtype is torch.bfloat16, **constants)
    return y


class Depthwise(torch.autograd.Function):
    """The same with gradients. The padding of an axis must add up to less than the filter's side."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, window: Window) -> Tensor:
        x, ctx.window = dense(x), window
        ctx.save_for_backward(x, weight)
        return depthwise(x, weight, window)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        taps, side, (stride, *place) = weight.flatten(1).T.contiguous(), weight.shape[2], ctx.window
        dx, sums = torch.empty_like(x), weight.new_empty(torch.get_num_threads(), *taps.shape)
        scratch = buffers(3 * LANES * (x.shape[2] + side - 1) * (x.shape[3] + side - 1))
        given: list[Tensor | int] = [*scratch, x, dense(dy), taps, dx, sums, *x.shape, *place]
        _gradients(*given, side=side, stride=stride, bfloat16=x.dtype is torch.bfloat16)
        return dx, sums.sum(0).T.reshape(weight.shape), None
