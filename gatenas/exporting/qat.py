"""Quantisation-aware training, as an ordinary job: a rounded graph learns to give the float network's answers again."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, fx, nn

from gatenas.accel.fast import memory_format
from gatenas.data.images import Images, Split
from gatenas.data.options import DataOptions
from gatenas.deploy.inference import resized
from gatenas.deploy.int8.layers import Layer
from gatenas.deploy.int8.lowering import with_modules
from gatenas.errors import GatenasError
from gatenas.progress import Status, show
from gatenas.runs.ledger import run_jobs
from gatenas.runs.local import LocalExecutor
from gatenas.space.network import Network, build
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture
from gatenas.trainers.job import Job

PHASE = "Fine-tuning for int8"
STEPS, BATCH = 80, 16
RATE = 0.03
"""In quantisation steps: Adam moves a weight by about so much of its grid's spacing at a time."""
BIAS_STEPS = 30
"""A bias moves as a weight would whose input is so many of its own steps."""


class _TrainableLayer(nn.Module):
    """A `Layer` whose parameters are in quantisation steps, so that one learning rate suits every channel."""

    scales: Tensor
    bias_scales: Tensor

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        assert layer.weight_scales is not None
        self.layer = layer
        self.register_buffer("scales", layer.per_output(layer.weight_scales))
        self.register_buffer("bias_scales", BIAS_STEPS * layer.input_scale * layer.weight_scales)
        self.steps, self.bias_change = nn.Parameter(layer.integers()), nn.Parameter(torch.zeros_like(layer.bias))

    def weights(self) -> tuple[Tensor, Tensor]:
        """Return the rounded weight and the bias. Gradients pass straight through the rounding."""
        steps, bound = self.steps.clone(), self.layer.largest_integer
        steps.detach().round_().clamp_(-bound, bound)
        return steps * self.scales, torch.addcmul(self.layer.bias, self.bias_change, self.bias_scales)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer.compute(x, *self.weights())


class _Student(nn.Module):
    """Quantised stages as one classifier with no early exit. Only the last of them learns."""

    def __init__(self, graphs: Sequence[fx.GraphModule]) -> None:
        super().__init__()
        *earlier, last = graphs
        last = with_modules(last, lambda part: _TrainableLayer(part) if isinstance(part, Layer) else part)
        self.stages = nn.ModuleList([*earlier, last])

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=memory_format(images.device))
        outputs = self.stages[0](images)
        for stage in self.stages[1:]:
            outputs = stage(images, outputs[1])
        return outputs[0]


def qat_job(graphs: Sequence[fx.GraphModule], teacher: Network, classes: int, images: int, seed: int) -> Job:
    """Return the job in which the last of these stages learns the teacher's answers on so many images."""
    spec = Architecture.parse({"trunk": "own"})
    recipe = Recipe(epochs=STEPS * BATCH / images, batch_size=BATCH, optimizer="adam", lr=RATE, weight_decay=0)
    student = build(spec, teacher.shape, classes, user_modules=[_Student(graphs)])
    return Job(spec, recipe, seed, keep_weights=True, start=student, teacher=teacher, quantized=True)


def fine_tune(
    graphs: Sequence[fx.GraphModule],
    network: Network,
    classes: Sequence[str],
    train: Split,
    seed: int,
    device: str | None,
) -> None:
    """Train a network's quantised stages in place, each towards the float modules that have run by its end."""
    images = _images(train, network, classes, seed)
    with closing(LocalExecutor(images, device)) as executor:
        for done, graph in enumerate(graphs, 1):
            teacher = network.keep(range(done if len(graphs) > 1 else network.spec.modules))
            job = qat_job(graphs[:done], teacher, len(classes), len(images.train), seed)
            with torch.enable_grad():
                (outcome,) = run_jobs(executor, [job], lambda _, update: show(Status(PHASE, update.progress)))
            if job.start is None or outcome.weights is None:
                raise GatenasError(f"Fine-tuning for int8 failed: {outcome.error}. Try --device cpu, or --fp16.")
            job.start.load_state_dict(safetensors.torch.load(outcome.weights))
            for name, trained in job.start.user_modules[0].get_submodule(f"stages.{done - 1}").named_children():
                if isinstance(trained, _TrainableLayer):
                    graph.get_submodule(name).load_state_dict(
                        dict(zip(("weight", "bias"), trained.weights(), strict=True))
                    )


def _images(train: Split, network: Network, classes: Sequence[str], seed: int) -> Images:
    """Return as many training images as a job will see, at the size of the network's input."""
    chosen = np.random.default_rng(seed).permutation(len(train))[: STEPS * BATCH]
    parts = np.split(chosen, range(BATCH, len(chosen), BATCH))
    pixels = np.concatenate([resized(train.take(part), network.shape) for part in parts])
    split = Split(pixels, rows := np.arange(len(chosen)), train.labels[chosen])
    return Images("int8", DataOptions(), "", tuple(classes), split, split.subset(BATCH), None, rows)
