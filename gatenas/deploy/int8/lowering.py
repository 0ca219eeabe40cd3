"""A stage as a graph of the operators that int8 runtimes have, with BatchNorm and other affine steps folded away."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.operator_schemas import normalize_function

from gatenas.deploy.int8.layers import Layer
from gatenas.deploy.runtime import quiet

aten = torch.ops.aten
IDENTITIES = {"dropout", "contiguous", "clone", "detach", "alias"}
GATES = {"hardswish": aten.hardsigmoid.default, "silu": aten.sigmoid.default}
CLAMPS = {"relu", "relu6", "hardtanh"}
"""A runtime fuses these into the operator before them."""


def kind(node: fx.Node) -> str:
    """Return `layer`, `fakequantize`, or the name of an ATen operator such as `relu`."""
    if node.op == "call_module":
        return type(module_of(node)).__name__.lower()
    return getattr(node.target, "__name__", "").partition(".")[0] if node.op == "call_function" else node.op


def module_of(node: fx.Node) -> Any:
    assert node.graph.owning_module is not None
    return node.graph.owning_module.get_submodule(str(node.target))


def rank(node: Any) -> int:
    """Return the number of axes of a float tensor's node, and 0 for anything else."""
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    return value.dim() if isinstance(value, Tensor) and value.is_floating_point() else 0


def fuses_with_clamp(node: fx.Node) -> bool:
    """Return whether a runtime would never store this node's result, but only its clamp's."""
    users = [kind(user) for user in node.users]
    return len(users) == 1 and users[0] in CLAMPS and kind(node) in ("layer", "add", "sub", "mul")


def add_after(node: fx.Node, step: nn.Module | Callable[..., Any], *args: Any) -> fx.Node:
    """Add a call of a module or a function, whose result has the shape of `node`'s."""
    graph = node.graph
    with graph.inserting_after(node):
        if isinstance(step, nn.Module):
            assert graph.owning_module is not None
            name = f"{type(step).__name__.lower()}_{node.name}"
            while hasattr(graph.owning_module, name):  # a tensor may feed several new layers
                name += "_"
            graph.owning_module.add_module(name, step)
            added = graph.call_module(name, args)
        else:
            added = graph.call_function(step, args)
    added.meta["val"] = node.meta["val"]
    return added


def _replace(node: fx.Node, by: fx.Node) -> None:
    node.replace_all_uses_with(by, lambda user: user is not by)
    node.graph.erase_node(node)


@torch.no_grad()
def lower(stage: nn.Module, example: tuple[Tensor, ...]) -> fx.GraphModule:
    """Return a graph that gives the stage's answers, for any number of images, on weights of its own."""
    batch = {0: torch.export.Dim.AUTO}
    with quiet():
        captured = torch.export.export(stage, example, dynamic_shapes=[batch] * len(example)).module()
    graph = fx.Graph()
    outputs = graph.graph_copy(captured.graph, {})
    graph.output(tuple(outputs) if isinstance(outputs, list | tuple) else (outputs,))
    for node in reversed(graph.nodes):
        if not node.users and (node.op == "call_module" or "assert" in str(node.target)):  # checks of the shapes
            graph.erase_node(node)
    lowered = fx.GraphModule(captured, graph)
    for rewrite in (_simplify, _fold_constants, _make_layers, _fold_affine):
        _apply(rewrite, graph)
    used = {str(node.target) for node in graph.nodes if node.op in ("call_module", "get_attr")}
    return fx.GraphModule({name: getattr(lowered, name) for name in used}, graph).eval()


def _apply(rewrite: Callable[[fx.Node], None], graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if node.users:
            rewrite(node)
    graph.eliminate_dead_code()


def _simplify(node: fx.Node) -> None:
    name = kind(node)
    if name.endswith("_") and hasattr(aten, name[:-1]):  # in place; its later readers already read its result
        node.target = getattr(getattr(aten, name[:-1]), str(node.target).rpartition(".")[2])
    if kind(node) in IDENTITIES or (name == "to" and rank(node) and rank(node.args[0])):
        _replace(node, node.all_input_nodes[0])
    elif name == "select" and kind(stack := node.all_input_nodes[0]) == "stack" and node.args[1] == 0:
        if stack.args[1:] in ((), (0,)):
            _replace(node, stack.args[0][node.args[2]])  # type: ignore[index,arg-type]
    elif name == "view":  # the graph may be given channels-last images
        node.target = aten.reshape.default
    elif name == "sym_size":  # the ONNX tracer follows only the method
        node.op, node.target = "call_method", "size"


def _constant(argument: Any) -> Tensor | None:
    if isinstance(argument, fx.Node):
        return argument.meta.get("constant")
    return torch.tensor(float(argument)) if isinstance(argument, int | float) else None


def _fold_constants(node: fx.Node) -> None:
    owner: Any = node.graph.owning_module
    if node.op == "get_attr":
        path, _, name = str(node.target).rpartition(".")
        value = getattr(owner.get_submodule(path), name)
    elif node.op == "call_function" and all("constant" in source.meta for source in node.all_input_nodes):
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), _constant)
        value = node.target(*args, **kwargs)  # type: ignore[operator]
    else:
        return
    if isinstance(value, Tensor):
        node.meta["constant"] = value.detach()
        owner.register_buffer(f"constant_{node.name}", value.detach().clone())
        node.op, node.target, node.args, node.kwargs = "get_attr", f"constant_{node.name}", (), {}


def _make_layers(node: fx.Node) -> None:
    if not (node.target is aten.conv2d.default or (kind(node) == "linear" and rank(node) == 2)):
        return
    normalized = normalize_function(node.target, node.args, node.kwargs, normalize_to_only_use_kwargs=True)  # type: ignore[arg-type]
    assert normalized is not None
    options = dict(normalized.kwargs)
    x, weight, bias = options.pop("input"), _constant(options.pop("weight")), options.pop("bias")
    if weight is not None and (bias is None or _constant(bias) is not None):
        _replace(node, add_after(node, Layer(weight, _constant(bias), options), x))


def _affine(node: fx.Node) -> tuple[fx.Node, Tensor, Tensor] | None:
    """Return x, a and b if the node computes `a * x + b`, with one a and one b for each channel."""
    name, x = kind(node), node.args[0] if node.args else None
    if rank(node) not in (2, 4) or not isinstance(channels := node.meta["val"].shape[1], int):
        return None
    one, zero = torch.ones(channels), torch.zeros(channels)
    if name == "batch_norm" and not node.args[5]:
        weight, bias, mean, variance = map(_constant, node.args[1:5])
        assert isinstance(x, fx.Node) and mean is not None and variance is not None
        scale = (one if weight is None else weight) / (variance + torch.tensor(node.args[7])).sqrt()
        return x, scale, (zero if bias is None else bias) - scale * mean
    if name not in ("add", "sub", "mul", "div") or node.kwargs:
        return None
    x, other = node.args[::-1] if name in ("add", "mul") and _constant(x) is not None else node.args
    if (value := _constant(other)) is None or not isinstance(x, fx.Node) or rank(x) != rank(node):
        return None
    shape = (1,) * (rank(node) - value.dim()) + value.shape
    if shape[1] != value.numel():
        return None
    value = value.flatten() * one
    scale, shift = {"add": (one, value), "sub": (one, -value), "mul": (value, zero), "div": (1 / value, zero)}[name]
    return x, scale, shift


def _fold_affine(node: fx.Node) -> None:
    """Fold an affine step into the layers before it or the linear layers after it, or make it a layer itself."""
    if not (found := _affine(node)):
        return
    x, scale, shift = found
    inputs = x.meta["val"].shape[1]  # 1 where grey is repeated as colour
    if rank(node) == 2 and kind(x) not in ("cat", "flatten", "layer"):
        if inputs == len(scale) and all(kind(user) == "layer" for user in node.users):
            for layer in map(module_of, node.users):
                layer.bias += layer.weight @ shift
                layer.scale_inputs(scale)
            _replace(node, x)
            _fold_affine(x)
    elif inputs in (1, len(scale)):
        _replace(node, _affine_of(x, scale, shift))


def _affine_of(x: fx.Node, scale: Tensor, shift: Tensor) -> fx.Node:
    """Return a node for `scale * x + shift`, changing `x` itself if nothing else reads it.

    Taps are standardised before they are joined, since the joined vector has one int8 scale for them all.
    """
    channels, private = x.meta["val"].shape[1], len(x.users) == 1 and x.meta["val"].shape[1] == len(scale)
    if private and kind(x) == "layer":
        module_of(x).scale_outputs(scale, shift)
    elif private and kind(x) == "flatten" and x.all_input_nodes[0].meta["val"].shape[1] == channels:
        x.update_arg(0, _affine_of(x.all_input_nodes[0], scale, shift))
    elif private and kind(x) == "cat" and x.args[1:] == (1,) and len(parts := x.all_input_nodes) > 1:
        widths = [part.meta["val"].shape[1] for part in parts]
        x.update_arg(0, list(map(_affine_of, parts, scale.split(widths), shift.split(widths))))
    elif rank(x) == 4:
        added = add_after(x, Layer(scale.reshape(-1, 1, 1, 1), shift, {"groups": channels}), x)
        added.meta["val"] = x.meta["val"][:, :1].expand(-1, len(scale), -1, -1)
        return added
    else:
        return add_after(x, Layer(torch.diag(scale), shift), x)
    return x


def split_activations(graph: fx.GraphModule) -> fx.GraphModule:
    """Write the activations that have no int8 operator of their own in terms of those that do."""
    _apply(_split_activation, graph.graph)
    graph.recompile()
    return graph


def _split_activation(node: fx.Node) -> None:
    x = node.args[0] if node.args else None
    if kind(node) == "silu":
        _replace(node, add_after(gate := add_after(node, aten.sigmoid.default, x), aten.mul.Tensor, x, gate))
    elif kind(node) == "hardsigmoid" and isinstance(x, fx.Node) and kind(x) == "layer" and len(x.users) == 1:
        module_of(x).scale_outputs(torch.tensor(1 / 6), 0.5)  # hardsigmoid(x) = clamp(x / 6 + 1 / 2, 0, 1)
        _replace(node, add_after(node, aten.hardtanh.default, x, 0.0, 1.0))


def make_scalable(node: fx.Node) -> None:
    """Write a smooth activation as x * gate(layer(x)), where the layer starts as the identity.

    Its channels' ranges can differ a hundredfold. In this form x can be rescaled, since the layer can undo that.
    """
    x, channels = node.args[0], node.meta["val"].shape[1]
    layer = add_after(node, Layer(torch.ones(channels, 1, 1, 1), None, {"groups": channels}), x)
    gate = add_after(layer, GATES[kind(node)], layer)
    _replace(node, add_after(gate, aten.mul.Tensor, x, gate))


def with_modules(graph: fx.GraphModule, change: Callable[[Any], nn.Module]) -> fx.GraphModule:
    """Return a copy of a graph in which `change` has replaced each `Layer` and `FakeQuantize`."""
    copied = fx.Graph()
    copied.output(copied.graph_copy(graph.graph, {}))
    parts = {str(node.target): getattr(graph, str(node.target)) for node in copied.nodes if node.op == "get_attr"}
    parts |= {str(node.target): change(module_of(node)) for node in graph.graph.nodes if node.op == "call_module"}
    return fx.GraphModule(parts, copied).eval()
