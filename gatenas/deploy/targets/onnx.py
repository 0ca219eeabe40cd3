"""ONNX, run in ONNX Runtime. int8 is in the QuantizeLinear and DequantizeLinear form."""

import json
from functools import partial
from typing import Any

import onnx
import torch
from torch import Tensor, fx, nn

from gatenas.deploy import latency
from gatenas.deploy.graphs import halve_weights, to_onnx
from gatenas.deploy.int8.layers import STEPS, FakeQuantize, Layer
from gatenas.deploy.int8.lowering import with_modules
from gatenas.deploy.runtime import Session
from gatenas.deploy.targets.base import Exportable, Runner, Target


class _Dequantize(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, integers: Tensor, scales: Tensor) -> Tensor:
        return integers * scales.reshape(-1, *[1] * (integers.dim() - 1))

    @staticmethod
    def symbolic(graph: Any, integers: Any, scales: Any) -> Any:
        return graph.op("DequantizeLinear", integers, scales, axis_i=0).setType(integers.type().with_dtype(torch.float))


class _StoredLayer(nn.Module):
    """A layer whose weight is stored as integers."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.compute, self.bias = layer.compute, layer.bias
        self.register_buffer("integers", layer.integers().to(torch.int8))
        self.register_buffer("scales", layer.weight_scales)

    def forward(self, x: Tensor) -> Tensor:
        return self.compute(x, _Dequantize.apply(self.integers, self.scales), self.bias)


class _StoredQuantizer(nn.Module):
    """A `FakeQuantize` in the form that the tracer writes as QuantizeLinear and DequantizeLinear."""

    def __init__(self, quantizer: FakeQuantize) -> None:
        super().__init__()
        self.scale, self.zero_point = quantizer.scale, quantizer.zero_point

    def forward(self, x: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(x, self.scale, self.zero_point, 0, STEPS) if self.scale else x


def _stored(module: nn.Module) -> nn.Module:
    if not isinstance(module, fx.GraphModule):
        return module
    return with_modules(module, lambda part: _StoredLayer(part) if isinstance(part, Layer) else _StoredQuantizer(part))


class Onnx(Target):
    suffix, runtime = ".onnx", "ONNX Runtime"
    bytes_per_operator, int8_bytes_per_channel = (200, 380), 8

    def export(self, model: Exportable) -> bytes:
        stages, last_step = list(map(_stored, model.stages)), _stored(model.last_step)
        whole = to_onnx(stages, last_step, model.shape, model.threshold, model.one_image)
        if model.precision == "fp16":
            halve_weights(whole.graph)
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in model.metadata.items()}
        onnx.helper.set_model_props(whole, texts)
        return whole.SerializeToString()

    def load(self, content: bytes, threads: int) -> Runner:
        session = Session(content, threads)
        if session.session.get_inputs()[0].shape[0] == 1:
            return lambda images: torch.cat([session(image[None])[0] for image in images])
        return lambda images: session(images)[0]

    def latency_ms(self, content: bytes, images: Tensor) -> float:
        model = Session(content, latency.THREADS)
        return latency.of_calls([partial(model.session.run, None, model.inputs(image[None])) for image in images])
