"""The one builder: a spec becomes M modules under a gate."""

import copy
import math
from collections.abc import Iterable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatenas.errors import GatenasError
from gatenas.space import reshape
from gatenas.space.gate import Votes
from gatenas.space.spec import MAX_PARAMS, TOO_LARGE, Architecture, Shape
from gatenas.space.trunks.base import PixelStatistics, Trunk

BRIGHTEN = 1.5
GATE_HIDDEN = 32


class Branch(nn.Module):
    """One module of the network: a trunk (or one for each view), a classifier and a gate."""

    feature_mean: Tensor | None
    feature_std: Tensor | None
    """With taps, the head and the gate read (features - mean) / std. Training never changes these."""

    def __init__(self, trunks: Sequence[nn.Module], features: int, classes: int, spec: Architecture, gate: str) -> None:
        super().__init__()
        self.views = spec.views
        self.trunks = nn.ModuleList(trunks)
        features *= spec.views
        self.register_buffer("feature_mean", torch.zeros(features) if spec.taps else None)
        self.register_buffer("feature_std", torch.ones(features) if spec.taps else None)
        # A user's own module is a classifier already, so it is gated on its logits.
        self.head = nn.Identity() if spec.user_defined else nn.Linear(features, classes)
        if spec.taps:  # stages differ widely in scale, so random weights would start with huge logits
            nn.init.zeros_(self.head.get_parameter("weight"))
        hidden = features if gate == "sum" else GATE_HIDDEN
        self.gate = None
        if gate != "none":
            first = nn.Linear(features, hidden) if features else nn.LazyLinear(hidden)
            self.gate = nn.Sequential(first, nn.ReLU(), last := nn.Linear(hidden, 1))
            nn.init.zeros_(last.weight)  # every gate starts half open
            nn.init.zeros_(last.bias)

    def features(self, x: Tensor) -> Tensor:
        """Return the pooled features of every view, joined and not yet standardised."""
        if self.views > 1 and torch.jit.is_tracing():  # `prepare` then joins the views along the channels
            parts = x.split([int(x.shape[1]) // self.views] * self.views, 1)
            return torch.cat([self.trunks[view % len(self.trunks)](part) for view, part in enumerate(parts)], 1)
        if len(self.trunks) > 1:
            views = x.reshape(self.views, -1, *x.shape[1:])  # `unflatten` would fix the batch size in ONNX
            return torch.cat([trunk(views[view]) for view, trunk in enumerate(self.trunks)], 1)
        features = self.trunks[0](x)
        if self.views > 1:
            features = features.reshape(self.views, -1, features.shape[1]).transpose(0, 1).flatten(1)
        return features

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits and the gate's value before its sigmoid, from `Network.prepare`'s output."""
        return self.classify(self.features(x))

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the same, from `features`' output."""
        if self.feature_mean is not None and self.feature_std is not None:
            features = (features - self.feature_mean) / self.feature_std
        logits = self.head(features).float()
        gate = torch.zeros_like(logits[:, :1]) if self.gate is None else self.gate(features).float()
        return logits, gate.reshape(-1)


def _mirrored(images: Tensor) -> Tensor:
    if not torch.jit.is_tracing():
        return images.flip(3)
    channels, height, width = map(int, images.shape[1:])  # OpenCV cannot slice backwards, so an export multiplies
    exchange = torch.tensor(torch.eye(width).flip(0).tolist())
    return (images.reshape(-1, channels * height, width) @ exchange).reshape(-1, channels, height, width)


def _gate_in_use(spec: Architecture) -> str:
    """Return the spec's `gate`, or `none` where a lone module's share is always 1."""
    return "none" if spec.gate == "share" and spec.modules == 1 else spec.gate


class Network(nn.Module):
    """Maps N x C x H x W images in 0..1 to logits."""

    mean: Tensor
    std: Tensor
    """Of the pixels: 1 x C x 1 x 1, or a row for each module if they differ."""
    exit_threshold: float | None = None
    """In evaluation mode, an image skips the later modules once its top probability reaches this."""

    def __init__(self, spec: Architecture, shape: Shape, branches: Sequence[nn.Module]) -> None:
        super().__init__()
        self.spec, self.shape = spec, shape
        self.branches = nn.ModuleList(branches)
        channels = max(one.kind.channels or shape[0] for one in self._inputs)
        self.register_buffer("mean", torch.zeros(len(self._inputs), channels, 1, 1))
        self.register_buffer("std", torch.ones(len(self._inputs), channels, 1, 1))

    @property
    def _inputs(self) -> tuple[Architecture, ...]:
        """A spec for each way in which images are prepared, and so for each row of `mean`."""
        return self.spec.module_specs if self.spec.modules_differ else (self.spec,)

    def prepare(self, images: Tensor, scale: float = 1.0, module: int = 0) -> Tensor:
        """Resize, add the other views along the batch, and normalise. Training starts at a `scale` under 1."""
        spec, mean, std = self.spec, self.mean, self.std
        if len(self._inputs) > 1:
            spec = self._inputs[module]
            mean, std = (each[module : module + 1, : spec.kind.channels or self.shape[0]] for each in (mean, std))
        if spec.image_size or scale < 1:
            size = inner_shape(spec, self.shape, scale)[1:]
            if size != self.shape[1:]:
                images = images.contiguous() if images.is_cpu else images  # three times as fast as channels-last
                images = F.interpolate(images, size, mode="bilinear", align_corners=False)
        if spec.views > 1:
            views = [images, _mirrored(images), (images * BRIGHTEN).clamp(0, 1)]
            if torch.jit.is_tracing():  # ncnn has no batch axis
                return torch.cat([(view - mean) / std for view in views], 1)
            images = torch.cat(views)
        return (images - mean) / std  # this also repeats grey for a trunk that takes colour

    def vote(self, images: Tensor, modules: Sequence[int] | None = None, scale: float = 1.0) -> Votes:
        """Run some modules, by default all."""
        logits, gates = zip(*self.answers(images, modules, scale), strict=True)
        return Votes(torch.stack(logits), torch.stack(gates), self.spec.gate)

    def answers(self, images: Tensor, modules: Sequence[int] | None, scale: float = 1.0) -> list[tuple[Tensor, Tensor]]:
        """Return each of those modules' logits and gate."""
        channels_last = images.is_contiguous(memory_format=torch.channels_last) and not torch.compiler.is_exporting()
        answers, x = [], None
        for module in range(len(self.branches)) if modules is None else modules:
            if x is None or len(self._inputs) > 1:
                x = self.prepare(images, scale, module)
                if channels_last and not self.spec.user_defined:  # `contiguous` alone leaves grey ambiguous
                    x = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
            # A user's module may call `view`, or change its input in place.
            given = x.clone(memory_format=torch.contiguous_format) if self.spec.user_defined else x
            answers.append(self.branches[module](given))
        return answers

    def forward(self, images: Tensor) -> Tensor:
        if self.exit_threshold is None or self.training:
            return self.vote(images).fused()
        return self._exit_early(images, self.vote(images, [0]), self.exit_threshold)

    def _exit_early(self, images: Tensor, votes: Votes, threshold: float) -> Tensor:
        """Return logits from the first modules' votes, and from further modules where those are unsure."""
        logits, done = votes.fused(), len(votes.logits)
        unsure = logits.softmax(1).amax(1) < threshold
        if done == len(self.branches) or not unsure.any():
            return logits
        new = self.vote(images[unsure], [done])
        joined = [
            torch.cat([old[:, unsure], one]) for old, one in ((votes.logits, new.logits), (votes.gates, new.gates))
        ]
        return logits.index_put(
            (unsure,), self._exit_early(images[unsure], Votes(joined[0], joined[1], votes.kind), threshold)
        )

    def keep(self, modules: Sequence[int]) -> "Network":
        """Return a copy that holds only these modules, in this order."""
        spec = self.spec.keep(modules)
        branches = [copy.deepcopy(self.branches[module]) for module in modules]
        if _gate_in_use(spec) == "none":
            for branch in branches:
                branch.gate = None  # type: ignore[assignment]
        smaller = Network(spec, self.shape, branches)
        rows = list(modules)[: len(smaller.mean)] if len(self._inputs) > 1 else [0]
        smaller.mean, smaller.std = (each[rows, : smaller.mean.shape[1]] for each in (self.mean, self.std))
        return smaller.train(self.training)

    def normalize(self, data: PixelStatistics | None = None) -> None:
        """Normalise pixels as each module's pretrained weights expect, or else by the `data`'s statistics."""
        for row in range(len(self._inputs)):
            expected = [trunk.pixel_statistics for trunk in self.trunks([row]) if trunk.pixel_statistics]
            if statistics := expected[0] if expected else data:
                self.set_statistics(row, statistics)

    def set_statistics(self, module: int, statistics: PixelStatistics) -> None:
        """Normalise one module's pixels by these. Modules that are alike all use the first's."""
        for buffer, values in zip((self.mean, self.std), statistics, strict=True):
            buffer[module] = torch.tensor(values)[:, None, None]

    def trunks(self, modules: Iterable[int] | None = None) -> list[Trunk]:
        """Return the trunks of some modules, by default all. A user's own modules have none."""
        branches = self.branches if modules is None else [self.branches[module] for module in modules]
        trunks = [trunk for branch in branches for trunk in branch.get_submodule("trunks").children()]
        return [trunk for trunk in trunks if isinstance(trunk, Trunk)]

    @property
    def user_modules(self) -> list[nn.Module]:
        """The user's classifiers inside a network made by `gate`, and otherwise none."""
        return [branch.get_submodule("trunks.0") for branch in self.branches if self.spec.user_defined]

    def inherited_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that were trained elsewhere: a pretrained trunk's, or all of a user's module's."""
        pretrained = [parameter for trunk in self.trunks() for parameter in trunk.inherited_parameters()]
        return pretrained + [parameter for module in self.user_modules for parameter in module.parameters()]

    def pretrained_layers(self, stages: int | None = None) -> list[nn.Module]:
        """Return the layers of every pretrained trunk: those of its first `stages`, or all."""
        return [layer for trunk in self.trunks() for layer in trunk.pretrained_layers(stages)]


def inner_shape(spec: Architecture, shape: Shape, scale: float = 1.0) -> Shape:
    """Return the shape that the trunk sees: the area of `image_size` squared, at the input's aspect ratio.

    Of modules that differ, it is the largest.
    """
    if spec.modules_differ:
        return max(inner_shape(module, shape, scale) for module in spec.module_specs)
    channels, height, width = shape
    if spec.image_size:
        scale *= spec.image_size / math.sqrt(height * width)
    if scale == 1:
        return shape
    return channels, max(4, round(height * scale / 4) * 4), max(4, round(width * scale / 4) * 4)


def build(
    spec: Architecture,
    shape: Shape,
    classes: int,
    *,
    weights: bool = False,
    user_modules: Sequence[nn.Module] = (),
) -> Network:
    """Build a network for images of `shape`.

    A trunk takes its pretrained weights only if `weights`, so that loading a saved model never needs the hub.
    `user_modules` holds the classifiers for `trunk: own`, which are copied.
    """
    if spec.user_defined and len(user_modules) != spec.modules:
        raise GatenasError(
            f"This network is made of {spec.modules} of your own modules. "
            "Pass them from Python, as in gatenas.load(path, modules=[...])."
        )
    branches: list[Branch] = []
    gate_kind, params = _gate_in_use(spec), 0
    for index, module in enumerate(spec.module_specs):
        copies = 1 if module.share_views else module.views
        if module.user_defined:
            trunks = [copy.deepcopy(user_modules[index]).cpu() for _ in range(copies)]
            branches.append(Branch(trunks, classes, classes, module, gate_kind))
            continue
        make_trunk = partial(module.kind.builder.make_trunk, module, inner_shape(module, shape), weights)
        first = make_trunk()
        features = first.features * module.views
        size = copies * sum(map(Tensor.numel, first.parameters())) + features * (
            classes + features * (gate_kind == "sum")
        )
        params += size
        if (params if spec.modules_differ else size * spec.modules) > MAX_PARAMS:  # before the rest take any memory
            raise GatenasError(f"{spec.label} is {TOO_LARGE}.")
        trunks = [first, *(make_trunk() for _ in range(copies - 1))]
        branches.append(Branch(trunks, first.features, classes, module, gate_kind))
    network = Network(spec, shape, branches)
    if spec.layout:
        reshape.apply(spec.layout, network)
    return network


def gate(modules: nn.Module | Sequence[nn.Module]) -> Network:
    """Put copies of your own classifiers under one gate, to `train(arch=...)` and then `prune`.

    Each must map N x C x H x W images in 0..1 to N x classes logits. They may differ in every other way.
    """
    if isinstance(modules, nn.Module) and not isinstance(modules, nn.ModuleList):
        modules = [modules]
    listed = list(modules) if isinstance(modules, Iterable) else []
    if not listed or not all(isinstance(module, nn.Module) for module in listed):
        raise GatenasError("gate() takes a list of torch.nn.Module classifiers.")
    spec = Architecture.parse({"trunk": "own", "modules": len(listed)})
    return build(spec, (1, 0, 0), 0, user_modules=listed)  # the gates take their size from the first batch
