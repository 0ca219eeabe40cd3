"""Reading a LiteRT file, and the edits that its converter does not offer."""

import json
from typing import Any

import numpy as np

from gatenas.deploy.records import FileFacts

MICRO_OPERATORS = """
    ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CAST CEIL
    CONCATENATION CONV_2D COS CUMSUM DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE DIV ELU EMBEDDING_LOOKUP EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH
    L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC
    MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE REDUCE_MAX RELU RELU6
    RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH
    TRANSPOSE TRANSPOSE_CONV UNPACK ZEROS_LIKE
"""
"""Those of LiteRT for Microcontrollers' `MicroMutableOpResolver` that a classifier might use."""
METADATA = "gatenas"


def _schema() -> Any:
    from ai_edge_litert import schema_py_generated

    return schema_py_generated


def read(content: bytes) -> Any:
    """Return a file as objects."""
    return _schema().ModelT.InitFromPackedBuf(content, 0)


def metadata(content: bytes) -> dict[str, Any]:
    """Return what `finished` stored."""
    model = read(content)
    (entry,) = (entry for entry in model.metadata if entry.name.decode() == METADATA)
    return json.loads(bytes(model.buffers[entry.buffer].data))


def _name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return next(name for name, value in vars(_schema().BuiltinOperator).items() if value == number)


def activations(model: Any) -> list[int]:
    """Return the tensors that are not constants."""
    graph = model.subgraphs[0]
    return [int(index) for indices in (graph.inputs, *(op.outputs for op in graph.operators)) for index in indices]


def operators(model: Any) -> FileFacts:
    """Return the operators used, those that compute in float, and those that a microcontroller has no kernel for."""
    graph, in_float = model.subgraphs[0], _schema().TensorType.FLOAT32
    used = {_name(model, op) for op in graph.operators}
    floating = {_name(model, op) for op in graph.operators if graph.tensors[op.outputs[0]].type == in_float}
    lacking = used - set(MICRO_OPERATORS.split())
    if any(tensor.type == _schema().TensorType.FLOAT16 for tensor in graph.tensors):
        lacking.add("DEQUANTIZE from fp16")
    return {"operators": sorted(used), "float_operators": sorted(floating), "not_on_microcontrollers": sorted(lacking)}


def finished(content: bytes, precision: str, described: dict[str, Any]) -> bytes:
    """Return the converter's file with metadata, in fp16 or with int8 at both ends if asked, and with no waste."""
    import flatbuffers

    model, schema = read(content), _schema()
    graph = model.subgraphs[0]
    if precision == "int8":
        _take_integers(model)
    elif precision == "fp16":
        _halve_weights(model)
    for tensor in graph.tensors:  # a name holds the layer's whole path
        tensor.name = None
    graph.tensors[graph.inputs[0]].name, graph.tensors[graph.outputs[0]].name = "images", "probabilities"
    for signature in model.signatureDefs or ():
        for (end,), (index,) in ((signature.inputs, graph.inputs), (signature.outputs, graph.outputs)):
            end.tensorIndex, end.name = index, graph.tensors[index].name
    model.metadata = [*(model.metadata or ()), entry := schema.MetadataT()]
    entry.name, entry.buffer = METADATA, _add_buffer(model, json.dumps(described).encode())

    class Builder(flatbuffers.Builder):
        """Stores equal vectors once: each channel of each weight has an 8-byte zero point, and all are zero."""

        def CreateNumpyVector(self, x: Any) -> int:
            if (key := (x.dtype.str, x.tobytes())) not in stored:
                if x.dtype == np.uint8:
                    self.Prep(16, x.size)  # LiteRT reads weights in place
                stored[key] = super().CreateNumpyVector(x)
            return stored[key]

    stored: dict[tuple[str, bytes], int] = {}
    builder = Builder(len(content))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _add_buffer(model: Any, data: bytes) -> int:
    model.buffers.append(buffer := _schema().BufferT())
    buffer.data = np.frombuffer(data, np.uint8)
    return len(model.buffers) - 1


def _take_integers(model: Any) -> None:
    """Drop the first operator and the last, which only convert from and to float."""
    graph = model.subgraphs[0]
    first = [op for op in graph.operators if graph.inputs[0] in op.inputs]
    if len(first) == 1 and _name(model, first[0]) == "QUANTIZE":
        graph.tensors[graph.inputs[0]].shape = np.zeros(1, np.int32)  # or a runtime may still allocate it
        graph.inputs = first[0].outputs
        graph.operators.remove(first[0])
    if _name(model, graph.operators[-1]) == "DEQUANTIZE":
        graph.outputs = graph.operators.pop().inputs


def _halve_weights(model: Any) -> None:
    """Store each weight in fp16, behind the operator that restores it, as TensorFlow's converter does."""
    graph, schema = model.subgraphs[0], _schema()
    model.operatorCodes.append(code := schema.OperatorCodeT())
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.DEQUANTIZE
    code.version, halved = 3, {}
    for index, tensor in enumerate(list(graph.tensors)):
        buffer = model.buffers[tensor.buffer]
        if tensor.type != schema.TensorType.FLOAT32 or buffer.data is None or len(np.atleast_1d(tensor.shape)) < 2:
            continue
        if np.abs(values := np.frombuffer(buffer.data, np.float32)).max() < np.finfo(np.float16).max:
            graph.tensors.append(half := schema.TensorT())
            half.shape, half.type = tensor.shape, schema.TensorType.FLOAT16
            half.buffer = _add_buffer(model, values.astype(np.float16).tobytes())
            halved[tensor.buffer], tensor.buffer = buffer, 0
            graph.operators.insert(0, operator := schema.OperatorT())
            operator.opcodeIndex = len(model.operatorCodes) - 1
            operator.inputs, operator.outputs = [len(graph.tensors) - 1], [index]
    for unused in halved.keys() - {tensor.buffer for tensor in graph.tensors}:
        halved[unused].data = None
