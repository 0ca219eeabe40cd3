"""The network that a job starts from, and which of its weights were learnt elsewhere."""

import copy
import re
from dataclasses import replace

import safetensors.torch
import torch

from gatenas.accel.device import seeded
from gatenas.data.images import Images
from gatenas.errors import GatenasError
from gatenas.gates.networks import cut_to_layout
from gatenas.space.network import Network, build
from gatenas.trainers.batches import DeviceDataset
from gatenas.trainers.continuation import fit_new_classes
from gatenas.trainers.defaults import with_fitting_optimizer
from gatenas.trainers.job import Job
from gatenas.trainers.optim import Optimiser

HEAD = re.compile(r"branches\.\d+\.head\.\w+")
GATE_BIAS = re.compile(r"branches\.\d+\.gate\.2\.bias")
"""It opens or closes a module for all images alike."""


def initial_network(job: Job, dataset: DeviceDataset) -> Network:
    """Return the network that the job starts from, with its parent's weights if it has one."""
    spec = job.architecture
    if job.start is not None:
        network = copy.deepcopy(job.start)
    elif spec.fine_tuned and spec.layout and spec.layout.widths and not job.parent:
        whole = _seeded_network(replace(job, architecture=spec.changed(layout=None)), dataset)
        network = cut_to_layout(_with_fitted_heads(whole, dataset.images), dataset.images.train, spec.layout)
    else:
        network = _seeded_network(job, dataset)
    if job.parent:
        _load_parent(job, network)
    return network


def optimiser_for(job: Job, network: Network) -> Optimiser:
    """Return the job's optimiser. Beside inherited weights, all others are new but for a trained model's head.

    Heads, gates and attention blocks stay new in a job that goes on from a probe or a short run.
    """
    named = dict(network.named_parameters())
    heads = {named[name] for name in named if HEAD.fullmatch(name) and job.start}
    inherited = set(network.inherited_parameters())
    new = set(named.values()) - inherited - heads if inherited else set()
    gates = {named[name] for name in named if GATE_BIAS.fullmatch(name)}
    return Optimiser(network, with_fitting_optimizer(job.recipe, job.architecture), new, gates)


def _load_parent(job: Job, network: Network) -> None:
    if job.parent_weights is None:
        raise GatenasError(f"The weights of job {job.parent}, which this job starts from, are missing.")
    try:
        unknown = network.load_state_dict(safetensors.torch.load(job.parent_weights), strict=False).unexpected_keys
        problem = unknown and f"it has no {unknown[0]}"
    except (RuntimeError, safetensors.SafetensorError) as error:
        problem = " ".join(str(error).split())[:200]
    if problem:
        raise GatenasError(f"The weights of job {job.parent} do not fit {job.architecture.label}: {problem}")


def _seeded_network(job: Job, dataset: DeviceDataset) -> Network:
    """Build the job's network with its seed, and set how it normalises pixels."""
    spec, images = job.architecture, dataset.images
    with seeded(job.seed):
        network = build(spec, images.shape, len(images.classes), weights=True, user_modules=job.own)
    if job.own:
        for module in job.own:
            check_classifier(module, images.shape, len(images.classes))
    elif job.recipe.pixels == "raw":
        network.std.fill_(1 / 255)
    elif job.recipe.pixels == "standard":
        network.normalize(dataset.statistics)
    return network


def _with_fitted_heads(network: Network, images: Images) -> Network:
    """Fit the heads to the data, since a channel's score is its effect on the logits."""
    zeros = {name: torch.zeros_like(value) for name, value in network.state_dict().items() if HEAD.fullmatch(name)}
    network.load_state_dict(zeros, strict=False)
    heads = fit_new_classes(network, (), images, torch.device("cpu"))
    network.load_state_dict(safetensors.torch.load(heads), strict=False)
    return network


def check_classifier(module: torch.nn.Module, shape: tuple[int, ...], classes: int) -> None:
    """Raise `GatenasError` unless a user's module maps images of this shape to logits."""
    try:
        output = copy.deepcopy(module).cpu().eval()(torch.zeros(2, *shape))
    except Exception as error:  # a user's module can raise anything
        size = " x ".join(map(str, shape))
        raise GatenasError(f"{type(module).__name__} cannot run on {size} images: {error}") from error
    if (found := tuple(getattr(output, "shape", ()))) != (2, classes):
        raise GatenasError(f"{type(module).__name__} maps 2 images to shape {found}, not to 2 x {classes} logits.")


def freeze(network: Network, stages: int) -> torch.nn.Module:
    """Stop the first pretrained stages from learning, and return the layers that must stay in evaluation mode.

    Those are the frozen stages, and with them every pretrained BatchNorm: a small batch's statistics are noisier than
    ImageNet's. Eagle rescales a stage's input, so there they must adapt.
    """
    layers = torch.nn.ModuleList(network.pretrained_layers(stages)).requires_grad_(False)
    if layers and all(module.attention != "vea" for module in network.spec.module_specs):
        pretrained = torch.nn.ModuleList(network.pretrained_layers())
        layers.extend(layer for layer in pretrained.modules() if isinstance(layer, torch.nn.BatchNorm2d))
    return layers
