"""What decides an exported file's size and its peak RAM, from one forward pass and with no export.

The pass is recorded as the operators that an embedded runtime would run: BatchNorm and ReLU are fused into the layer
before them, and every other operator writes a new tensor.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gatenas.deploy.confidence import Confidence
from gatenas.deploy.inference import at_native_size
from gatenas.deploy.stages import Stage
from gatenas.space.network import Network

ALIGNMENT = 64
FRAGMENTATION = 1.03
"""A runtime's own plan, with its scratch tensors, packs a little differently."""
IN_PLACE = {"add", "sub", "mul", "div", "flatten", "reshape", "view", "softmax"}
WEIGHTED = ("conv2d", "linear")
FUSES_INTO = {
    "batch_norm": WEIGHTED,
    "hardsigmoid": WEIGHTED,
    **dict.fromkeys(("relu", "relu6", "hardtanh"), (*WEIGHTED, "batch_norm", "add", "mul")),
}
RESCALED = {"hardswish": 1, "silu": 7}
"""How many of a network's first such activations int8 writes as x * gate(layer(x)): see `int8.lowering`."""
RESCALED_SHARE = 0.5
"""Of all such activations' channels, how many more it may write so, wherever they turn out to need it."""
NO_OPERATOR = {"permute", "contiguous", "clone", "float", "to", "dropout", "stack", "getitem", "zeros_like"}
"""They change only the layout or the type, or act on logits."""


@dataclass(frozen=True)
class Footprint:
    """Counts for one image, with every module run."""

    weights: int
    channels: int
    """Output channels of the layers that have weights. Each has a bias and, in int8, a scale."""
    constants: int
    """Numbers that other operators hold, and that stay in float."""
    operators: int
    classes: int
    peak_ram_bytes: int
    """The arena that holds the activations."""


class Buffer(NamedTuple):
    """A tensor's size, and the first and last operators that need it."""

    size: int
    first: int
    last: int


def arena_size(buffers: Iterable[Buffer]) -> int:
    """Return the memory that holds these buffers when, largest first, each takes the lowest free offset.

    This is how LiteRT and LiteRT for Microcontrollers plan their arenas.
    """
    placed: list[tuple[int, int, Buffer]] = []
    for buffer in sorted(buffers, key=lambda buffer: (-buffer.size, -buffer.first)):
        offset, size = 0, -(-buffer.size // ALIGNMENT) * ALIGNMENT
        for start, end, other in sorted(placed):
            if other.first <= buffer.last and buffer.first <= other.last and start < offset + size:
                offset = max(offset, end)
        placed.append((offset, offset + size, buffer))
    return max(end for _, end, _ in placed)


@dataclass(eq=False)
class _Operator:
    name: str
    inputs: list["_Operator"]
    size: int
    """Of its output."""
    weights: int = 0
    channels: int = 0
    constants: int = 0


class _Recorder(TorchFunctionMode):
    def __init__(self, image: Tensor, int8: bool) -> None:
        super().__init__()
        self.to_rescale = Counter(RESCALED if int8 else {})
        self.smooth_widths: list[int] = []
        self.operators = [_Operator("input", [], image.numel())]
        self.source = {image: self.operators[0]}  # tensors hash by identity

    def _add(self, *fields: Any) -> _Operator:
        self.operators.append(_Operator(*fields))
        return self.operators[-1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        given = [*args[0], *args[1:]] if args and isinstance(args[0], list | tuple) else args
        if inputs := [self.source[x] for x in given if isinstance(x, Tensor) and x in self.source]:
            for output in result if isinstance(result, list | tuple) else [result]:
                if isinstance(output, Tensor):
                    self.source[output] = self._record(func.__name__.strip("_"), args, inputs, output)
        return result

    def _record(self, name: str, args: Any, inputs: list[_Operator], output: Tensor) -> _Operator:
        size = output.numel()
        if name in NO_OPERATOR:
            return inputs[0]
        gate = inputs[0]
        self.smooth_widths += output.shape[1:2] if name in RESCALED and output.dim() == 4 else ()
        if rescaled := self.to_rescale[name] > 0 and output.dim() == 4:
            self.to_rescale[name] -= 1
            gate = self._add("conv2d", inputs, size, output.shape[1], output.shape[1])
        if name == "silu":
            gate = self._add("sigmoid", [gate], size)
        if rescaled or name == "silu":
            return self._add("mul", [inputs[0], gate], size)
        if name == "batch_norm":  # where it cannot be fused, it is a depthwise 1x1 convolution
            return self._add(name, inputs, size, output.shape[1], output.shape[1])
        if name in ("conv2d", "max_pool2d") and (padded := _explicit_padding(args)):
            inputs = [self._add("pad", inputs, padded)]
        if name in WEIGHTED:
            return self._add(name, inputs, size, args[1].numel(), len(args[1]))
        constants = sum(x.numel() for x in args if isinstance(x, Tensor) and x not in self.source)
        return self._add(name, inputs, size, 0, 0, constants)


def _explicit_padding(args: Any) -> int:
    """Return the size of a strided layer's padded input, or 0 where LiteRT's own SAME or VALID padding will do."""
    if len(args) < 5 or isinstance(args[4], str) or not isinstance(args[1], Tensor):
        return 0
    x, stride, padding = args[0], torch.tensor(args[3]).max(), int(torch.tensor(args[4]).max())
    _, channels, height, width = x.shape
    if stride == 1 or not padding or height % 2 == width % 2 == 1:
        return 0
    return channels * (height + 2 * padding) * (width + 2 * padding)


def _fused(operators: list[_Operator]) -> list[_Operator]:
    readers = Counter(source for operator in operators for source in operator.inputs)
    hosts: dict[_Operator, _Operator] = {}
    for operator in operators:
        only_reader = len(operator.inputs) == 1 and readers[operator.inputs[0]] == 1
        operator.inputs = [hosts.get(source, source) for source in operator.inputs]
        if only_reader and operator.inputs[0].name in FUSES_INTO.get(operator.name, ()):
            hosts[operator] = operator.inputs[0]
    return [operator for operator in operators if operator not in hosts]


@torch.no_grad()
def footprint(network: Network, int8: bool) -> Footprint:
    """Return the footprint of a network at its native size, with its `Confidence`, and leave it as it was."""
    training, stage = network.training, Stage(at_native_size(network))
    image = torch.zeros(1, *stage.network.shape, device=network.mean.device)
    try:
        with _Recorder(image, int8) as recorder:
            logits, features = stage(image)
        last_step = Confidence(features.shape[1], logits.shape[1]).to(image.device)
        with recorder:
            last_step(logits, features)
    finally:
        network.train(training)
    operators = _fused(recorder.operators)
    last_read = {source: step for step, operator in enumerate(operators) for source in operator.inputs}
    last_read[operators[0]] = len(operators)  # LiteRT keeps the input
    first_write = {operator: step for step, operator in enumerate(operators)}
    readers = Counter(source for operator in operators for source in operator.inputs)
    for operator in operators:  # it writes over an input that nothing else reads, and so takes over its buffer
        spare = [one for one in operator.inputs if readers[one] == 1 and one.size == operator.size and one.inputs]
        if operator.name in IN_PLACE and spare:
            first_write[operator] = first_write.pop(spare[0])
    rescaled = round(RESCALED_SHARE * sum(recorder.smooth_widths)) * int8
    mirror = image.shape[3] ** 2 if network.spec.views > 1 and not int8 else 0
    width = 1 if int8 else 4
    return Footprint(
        weights=sum(operator.weights for operator in operators) + rescaled,
        channels=sum(operator.channels for operator in operators)
        + rescaled
        + features.shape[1] * int8 * network.spec.taps,
        constants=sum(operator.constants for operator in operators) + mirror,
        operators=len(operators) * network.spec.views + round(1.5 * len(recorder.smooth_widths)) * int8,
        classes=logits.shape[1],
        peak_ram_bytes=round(
            FRAGMENTATION
            * arena_size(Buffer(width * op.size, step, last_read.get(op, step)) for op, step in first_write.items())
        ),
    )
