"""BatchNorm and its activation as one layer: two passes over memory each way, or one with fixed statistics.

Channels-last images are read as lines of whole pixels that fill whole vectors, so thin layers are as fast as wide ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gatenas.accel.kernels.compiler import Kernel, Thread, buffers, dense
from gatenas.accel.kernels.language import LANES, Array, Int, Real, Variable, loop, typed, when

LINE = 128
"""Floats in a line, where the shape allows. Each column is summed apart, which keeps rounding errors small."""
ACTIVATIONS = ("Identity", "ReLU", "Hardswish", "SiLU")
"""The classes of `torch.nn` that can be fused."""
TABLES = 9
"""A thread's scratch memory holds this many lines: two of sums, two of a block's sums, and the rest of factors."""
BLOCK = 512
"""Lines are summed in blocks of so many. Equal terms round alike, so one long float32 sum of them would drift."""
SAMPLES = range(61, 1009, 127)
"""Where the eight pixels that estimate a mean lie, in 1009ths of the batch. Halves and quarters fall on corners."""


def line_of(x: Tensor) -> int:
    """Return how many floats of these images make a line, or 0 if they do not divide into lines."""
    least = math.lcm(x.shape[1], LANES)
    lines, rest = divmod(x.numel(), least)
    if rest or x.numel() <= x.shape[1]:  # one pixel has no variance
        return 0
    doublings = max(0, (LINE // least).bit_length() - 1)
    return least * math.gcd(lines, 2**doublings)


class _Lines:
    """One thread's part of a pass over the images."""

    def __init__(self, thread: Thread, scratch: Array, stride: Int, size: Int, line: Int, channels: Int) -> None:
        self.thread, self.scratch, self.stride, self.line, self.channels = thread, scratch, stride, line, channels
        self.pixels = size // channels
        self.count = self.pixels.real()
        self.start, self.stop = thread.share(size // line)
        self.tables = [scratch + thread.number * stride + line * table for table in range(TABLES)]

    def factors(self, of_channel: Callable[[Int], Sequence[Real]]) -> Callable[[Int], list[Real]]:
        """Work out some factors for each channel, and return a function that reads them for a column's vector."""
        used: list[Array] = []
        for channel in loop(0, self.channels):
            for table, value in zip(self.tables[4:], of_channel(channel), strict=False):
                used.append(table)
                for column in loop(channel, self.line, self.channels):
                    table[column] = value
        return lambda column: [table[column] for table in used]

    def estimate(self, x: Array, channel: Int) -> Real:
        """Return the mean of a few of a channel's pixels."""
        samples = (x.one(self.pixels * where // SAMPLES.stop * self.channels + channel) for where in SAMPLES)
        return sum(samples, Real.of(0)) / float(len(SAMPLES))

    def each(self, first: Int | None = None, last: Int | None = None) -> Iterator[tuple[Int, Int]]:
        """Yield every vector's place in the images, and its column."""
        for start in loop((first or self.start) * self.line, (last or self.stop) * self.line, self.line):
            for column in loop(0, self.line, LANES):
                yield start + column, column

    def sum(self, terms: Callable[[Int, Int], tuple[Real, Real]]) -> None:
        """Sum two terms down each column, for `means` to read in the next pass."""
        self.tables[0].clear(self.line * 2)
        for first in loop(self.start, self.stop, BLOCK):
            self.tables[2].clear(self.line * 2)
            for place, column in self.each(first, (first + BLOCK).at_most(self.stop)):
                for table, term in zip(self.tables[2:], terms(place, column), strict=False):
                    table[column] += term
            for column in loop(0, self.line * 2, LANES):
                self.tables[0][column] += self.tables[2][column]

    def means(self, channel: Int) -> list[Real]:
        """Return a channel's means of the two terms that all the threads summed."""
        totals = Variable(Real.of(0)), Variable(Real.of(0))
        for thread in loop(0, self.thread.total):
            for column in loop(channel, self.line, self.channels):
                for table, total in enumerate(totals):
                    total.value += self.scratch.one(thread * self.stride + self.line * table + column)
        return [total.value / self.count for total in totals]


def _activate(z: Real, activation: str) -> tuple[Real, Real]:
    """Return an activation's value and its slope. What a kernel does not use is not computed."""
    ones = z.filled(1.0)
    if activation == "ReLU":
        return z.at_least(0.0), ones.where(z > 0.0, 0.0)
    if activation == "Hardswish":
        slope = (z * (1 / 3) + 0.5).where(z < 3.0, 1.0).where(z > -3.0, 0.0)
        return z * (z * (1 / 6) + 0.5).at_least(0.0).at_most(1.0), slope
    if activation == "SiLU":
        sigmoid = z.sigmoid()
        return z * sigmoid, sigmoid * (z * (ones - sigmoid) + 1.0)
    return z, ones


@Kernel
def _moments(
    thread: Thread, scratch: Array, stride: Int, size: Int, line: Int, channels: Int, x: Array, *, bfloat16: bool
) -> None:
    """Sum values and their squares, less an estimate of the mean, which would otherwise swamp the variance."""
    lines, x = _Lines(thread, scratch, stride, size, line, channels), typed(x, bfloat16)
    estimates = lines.factors(lambda channel: [lines.estimate(x, channel)])

    def terms(place: Int, column: Int) -> tuple[Real, Real]:
        distance = x[place] - estimates(column)[0]
        return distance, distance * distance

    lines.sum(terms)


@Kernel
def _statistics(
    thread: Thread,
    scratch: Array,
    stride: Int,
    size: Int,
    line: Int,
    channels: Int,
    x: Array,
    stats: Array,
    weight: Array,
    bias: Array,
    running_mean: Array,
    running_var: Array,
    momentum: Real,
    eps: Real,
    training: Int,
    *,
    bfloat16: bool,
) -> None:
    lines, x = _Lines(thread, scratch, stride, size, line, channels), typed(x, bfloat16)
    for channel in loop(*thread.share(channels)):
        mean, variance = Variable(running_mean.one(channel)), Variable(running_var.one(channel))
        with when(training > 0):
            offset, square = lines.means(channel)
            mean.value, variance.value = lines.estimate(x, channel) + offset, (square - offset * offset).at_least(0.0)
            unbiased = variance.value * lines.count / (lines.count - 1.0)
            for running, new in ((running_mean, mean.value), (running_var, unbiased)):
                running[channel] = running.one(channel) + (new - running.one(channel)) * momentum
        scale = Real.of(1) / (variance.value + eps).sqrt()
        for row, value in enumerate((mean.value, scale * weight.one(channel), bias.one(channel), scale)):
            stats[channels * row + channel] = value


class Normaliser:
    """The BatchNorm and activation of one vector of channels, for a kernel that applies them as it goes.

    With no `activation` there is no BatchNorm either, and values pass unchanged.
    """

    def __init__(self, stats: Array, channels: Int, channel: Int, activation: str) -> None:
        self.activation = activation
        self.mean, self.gain, self.shift, self.scale = (stats[channels * row + channel] for row in range(4))
        self.dweight, self.dbias = Variable(Real.zeros()), Variable(Real.zeros())

    def __call__(self, x: Real) -> Real:
        return self.each([x])[0]

    def each(self, vectors: list[Real]) -> list[Real]:
        """Apply it to several pixels at once, which is quicker than one by one."""
        if not self.activation:
            return vectors
        normalised = Real.joined([(x - self.mean) * self.gain + self.shift for x in vectors])
        return _activate(normalised, self.activation)[0].parts()

    def backward(self, x: Real, dy: Real) -> Real:
        """Return the input's gradient under fixed statistics, and add to those of the weight and the bias."""
        if not self.activation:
            return dy
        gradient, centred = _passed(x, dy, self.activation, self.mean, self.gain, self.shift)
        self.dweight.value += gradient * centred
        self.dbias.value += gradient
        return gradient * self.gain

    def add_gradients(self, sums: Array, apart: Int) -> None:
        """Add the weight's gradient to `sums`, and the bias's so far after it."""
        sums[0] += self.dweight.value * self.scale
        sums[apart] += self.dbias.value


def _affine(stats: Array, channels: Int, channel: Int) -> list[Real]:
    return [stats.one(channels * row + channel) for row in range(3)]


@Kernel
def _normalise(
    thread: Thread,
    scratch: Array,
    stride: Int,
    size: Int,
    line: Int,
    channels: Int,
    x: Array,
    stats: Array,
    y: Array,
    *,
    activation: str,
    bfloat16: bool,
) -> None:
    x, y = typed(x, bfloat16), typed(y, bfloat16)
    lines = _Lines(thread, scratch, stride, size, line, channels)
    factors = lines.factors(lambda channel: _affine(stats, channels, channel))
    for place, column in lines.each():
        mean, gain, shift = factors(column)
        y[place] = _activate((x[place] - mean) * gain + shift, activation)[0]


def _passed(x: Real, dy: Real, activation: str, mean: Real, gain: Real, shift: Real) -> tuple[Real, Real]:
    """Return the gradient that gets through the activation, and the centred input."""
    centred = x - mean
    return dy * _activate(centred * gain + shift, activation)[1], centred


@Kernel
def _gradient_sums(
    thread: Thread,
    scratch: Array,
    stride: Int,
    size: Int,
    line: Int,
    channels: Int,
    x: Array,
    stats: Array,
    dy: Array,
    dx: Array,
    *,
    training: bool,
    activation: str,
    bfloat16: bool,
) -> None:
    """Sum the gradient, and its product with the centred input. With fixed statistics, `dx` needs neither sum."""
    x, dy, dx = (typed(array, bfloat16) for array in (x, dy, dx))
    lines = _Lines(thread, scratch, stride, size, line, channels)
    factors = lines.factors(lambda channel: _affine(stats, channels, channel))

    def terms(place: Int, column: Int) -> tuple[Real, Real]:
        mean, gain, shift = factors(column)
        gradient, centred = _passed(x[place], dy[place], activation, mean, gain, shift)
        if not training:
            dx[place] = gradient * gain
        return gradient, gradient * centred

    lines.sum(terms)


@Kernel
def _gradients(
    thread: Thread,
    scratch: Array,
    stride: Int,
    size: Int,
    line: Int,
    channels: Int,
    x: Array,
    stats: Array,
    dy: Array,
    dx: Array,
    dweight: Array,
    dbias: Array,
    *,
    training: bool,
    activation: str,
    bfloat16: bool,
) -> None:
    x, dy, dx = (typed(array, bfloat16) for array in (x, dy, dx))
    lines = _Lines(thread, scratch, stride, size, line, channels)

    def of_channel(channel: Int) -> Sequence[Real]:
        (mean_dy, mean_dy_x), scale = lines.means(channel), stats.one(channels * 3 + channel)
        with when(thread.number < 1):
            dweight[channel], dbias[channel] = mean_dy_x * scale * lines.count, mean_dy * lines.count
        return *_affine(stats, channels, channel), mean_dy, mean_dy_x * scale * scale

    factors = lines.factors(of_channel)
    for place, column in lines.each() if training else ():
        mean, gain, shift, mean_dy, mean_dy_x = factors(column)
        gradient, centred = _passed(x[place], dy[place], activation, mean, gain, shift)
        dx[place] = (gradient - mean_dy - centred * mean_dy_x) * gain


def _layout(x: Tensor) -> tuple[Tensor | int, ...]:
    line = line_of(x)
    return *buffers(TABLES * line), x.numel(), line, x.shape[1], x


class Norm(NamedTuple):
    """A BatchNorm layer with one of `ACTIVATIONS` after it. Its methods take dense float32 or bfloat16 images."""

    layer: Any
    activation: str

    def statistics(self, x: Tensor) -> Tensor:
        """Return 4 x C: mean, weight / std, bias and 1 / std. In training, this moves the running statistics."""
        layer, bfloat16 = self.layer, x.dtype is torch.bfloat16
        layout, stats = _layout(x), layer.weight.new_empty(4, layer.num_features)
        if layer.training:
            _moments(*layout, bfloat16=bfloat16)
            layer.num_batches_tracked.add_(1)
        given = layer.weight, layer.bias, layer.running_mean, layer.running_var, layer.momentum, layer.eps
        _statistics(*layout, stats, *given, layer.training, bfloat16=bfloat16)
        return stats

    def gradients(self, x: Tensor, stats: Tensor, training: bool, dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gradients of the images, the weight and the bias. `training` is the mode that gave `stats`."""
        dx, dweight, dbias = torch.empty_like(x), stats.new_empty(x.shape[1]), stats.new_empty(x.shape[1])
        given = *_layout(x), stats, dy, dx
        constants = {"training": training, "activation": self.activation, "bfloat16": x.dtype is torch.bfloat16}
        _gradient_sums(*given, **constants)
        _gradients(*given, dweight, dbias, **constants)
        return dx, dweight, dbias


class BatchNorm(torch.autograd.Function):
    """Applies `norm`, whose weight and bias are given so that they get gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: Norm, weight: Tensor, bias: Tensor) -> Tensor:
        x, ctx.norm, ctx.training = dense(x), norm, norm.layer.training
        y, stats = torch.empty_like(x), norm.statistics(x)
        _normalise(*_layout(x), stats, y, activation=norm.activation, bfloat16=x.dtype is torch.bfloat16)
        ctx.save_for_backward(x, stats)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dx, dweight, dbias = ctx.norm.gradients(*ctx.saved_tensors, ctx.training, dense(dy))
        return dx, None, dweight, dbias
