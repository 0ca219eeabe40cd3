"""LiteRT (TensorFlow Lite), through Google's litert-torch, and run in LiteRT's interpreter."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from gatenas.deploy import latency
from gatenas.deploy.int8.layers import STEPS, FakeQuantize, Layer
from gatenas.deploy.int8.lowering import aten, kind, lower, split_activations, with_modules
from gatenas.deploy.records import FileFacts
from gatenas.deploy.runtime import quiet
from gatenas.deploy.targets import flatbuffer
from gatenas.deploy.targets.base import Exportable, Runner, Target
from gatenas.errors import GatenasError

PYTHON_VARIABLE = "GATENAS_LITERT_PYTHON"
"""Names the interpreter of another environment that has litert-torch."""
INPUT = "1 x height x width x channels; float32 in 0..1, or in an int8 file each pixel's byte less 128"
OUTPUT = "probabilities, 1 x classes; in an int8 file, (value + 128) / 256"
ops = torch.ops.quantized_decomposed


class _Quantizer(nn.Module):
    """A `FakeQuantize` in the operators that the converter reads."""

    def __init__(self, scale: float | None, zero_point: int) -> None:
        super().__init__()
        self.grid = (scale, zero_point - 128, -128, 127, torch.int8)

    def forward(self, x: Tensor) -> Tensor:
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *self.grid), *self.grid) if self.grid[0] else x


class _Layer(nn.Module):
    """Likewise a `Layer`."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer
        self.register_buffer("scales", layer.weight_scales)
        self.register_buffer("zero_points", torch.zeros(len(layer.weight), dtype=torch.long))

    def forward(self, x: Tensor) -> Tensor:
        grid = self.scales, self.zero_points, 0, -127, 127, torch.int8
        weight = ops.dequantize_per_channel(ops.quantize_per_channel(self.layer.weight, *grid), *grid)
        return self.layer.compute(x, weight, self.layer.bias)


def _for_converter(module: nn.Module) -> nn.Module:
    """Return a quantised graph in the operators that the converter turns into integer ones."""
    if not isinstance(module, fx.GraphModule):
        return module
    graph = with_modules(
        module, lambda part: _Quantizer(part.scale, part.zero_point) if isinstance(part, FakeQuantize) else _Layer(part)
    )
    for node in graph.graph.nodes:
        if kind(node) == "hardtanh" and node.args[1:] == (0.0, 1.0):  # the rounding after it clips at 1 or below
            node.target, node.args = aten.relu.default, node.args[:1]
        elif kind(node) == "adaptive_avg_pool2d" and list(node.args[1]) == [1, 1]:  # a pool keeps its input's scale
            node.target, node.args = aten.mean.dim, (node.args[0], [2, 3], True)
    graph.recompile()
    return graph


class _Whole(nn.Module):
    """Maps one channels-last image to probabilities."""

    def __init__(self, model: Exportable) -> None:
        super().__init__()
        self.int8 = model.precision == "int8"
        if self.int8:
            self.body, self.last_step = map(_for_converter, (model.stages[0], model.last_step))
        else:
            self.body = split_activations(lower(model.stages[0], (torch.zeros(2, *model.shape),)))
            self.last_step = model.last_step
        self.output = _Quantizer(1 / (STEPS + 1) if self.int8 else None, 0)  # as LiteRT's softmax requires

    def forward(self, images: Tensor) -> Tensor:
        answer = self.last_step(*self.body(images.permute(0, 3, 1, 2)))
        return self.output(answer[0] if isinstance(answer, tuple) else answer)


@contextmanager
def _no_native_stderr() -> Iterator[None]:
    """Drop what C++ logs, which LiteRT has no setting for. Its errors are raised too."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _interpreter(content: bytes, threads: int = 1, reference_kernels: bool = False) -> Any:
    """Return an interpreter that is ready to run. With `reference_kernels` it holds every tensor in its arena."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_REF if reference_kernels else OpResolverType.AUTO
    with _no_native_stderr():
        interpreter = Interpreter(model_content=content, num_threads=threads, experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
    return interpreter


class LiteRt(Target):
    suffix, runtime, embedded = ".tflite", "LiteRT", True
    bytes_per_operator, int8_bytes_per_channel = (200, 420), 13

    def require(self) -> None:
        if not find_spec("ai_edge_litert") or not (os.environ.get(PYTHON_VARIABLE) or find_spec("litert_torch")):
            raise GatenasError("LiteRT needs its converter. Install it with: pip install 'gatenas[litert]'")

    def export(self, model: Exportable) -> bytes:
        self.require()
        import_module("torch.ao.quantization.fx._decomposed")  # defines `ops`
        channels, height, width = model.shape
        python = os.environ.get(PYTHON_VARIABLE) or sys.executable
        with tempfile.TemporaryDirectory() as folder, quiet(), torch.no_grad():
            source, result = Path(folder, "model.pt2"), Path(folder, "model.tflite")
            program = torch.export.export(_Whole(model).eval(), (torch.zeros(1, height, width, channels),))
            program.example_inputs = None  # they would be pickled
            torch.export.save(program, source)
            script = Path(__file__).with_name("convert_to_litert.py")
            command = [python, "-P", str(script), str(source), str(result), model.precision]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
            if done.returncode:
                lines = [line for line in done.stderr.splitlines() if "Error" in line] or [f"status {done.returncode}"]
                raise RuntimeError(f"litert-torch failed, in {python}: {lines[-1]}")
            metadata = model.metadata | {"input": INPUT, "output": OUTPUT}
            return flatbuffer.finished(result.read_bytes(), model.precision, metadata)

    def load(self, content: bytes, threads: int) -> Runner:
        interpreter = _interpreter(content, threads)
        (given,), (answer,) = interpreter.get_input_details(), interpreter.get_output_details()

        def run(image: Tensor) -> Tensor:
            pixels, (scale, zero_point) = image.permute(1, 2, 0)[None], given["quantization"]
            pixels = ((pixels / scale).round() + zero_point).clamp(-128, 127) if scale else pixels
            interpreter.set_tensor(given["index"], np.ascontiguousarray(pixels.numpy(), given["dtype"]))
            interpreter.invoke()
            values, (scale, zero_point) = torch.tensor(interpreter.get_tensor(answer["index"])), answer["quantization"]
            return (values.float() - zero_point) * scale if scale else values

        return lambda images: torch.cat(list(map(run, images)))

    def latency_ms(self, content: bytes, images: Tensor) -> float:
        interpreter = _interpreter(content, latency.THREADS)
        interpreter.tensor(interpreter.get_input_details()[0]["index"])().fill(0)
        return latency.of_calls([interpreter.invoke])

    def inspect(self, content: bytes) -> FileFacts:
        """Read the arena's size from where the interpreter puts its tensors, and list what a microcontroller lacks."""
        model, interpreter = flatbuffer.read(content), _interpreter(content, reference_kernels=True)
        views = [interpreter.tensor(index)() for index in flatbuffer.activations(model)]
        arena = max(view.ctypes.data + view.nbytes for view in views) - min(view.ctypes.data for view in views)
        return {"peak_ram_bytes": arena, **flatbuffer.operators(model)}
