"""Trunks from timm, cut into stages so that blocks can go between them and the last ones can be left off."""

import copy
import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from torch import nn

from gatenas.errors import GatenasError, suggest
from gatenas.progress import say
from gatenas.space.blocks import Eagle, FadeIn, make_block
from gatenas.space.layers import GlobalMean
from gatenas.space.spec import Architecture

SUPPLIED: dict[tuple[str, bool | str], Path] = {}
"""Weights files by `trunk` and `pretrained`, for a worker that was sent them and may have no network."""


@dataclass(frozen=True)
class Template:
    """A timm network as a chain of stages and a pooling head."""

    stages: list[nn.Sequential]
    channels: list[int]
    head: nn.Sequential
    features: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


def _name(spec: Architecture) -> str:
    import timm

    name = spec.trunk.removeprefix("timm:")
    if not timm.is_model(name):
        raise GatenasError(f"timm has no model '{name}'. {suggest(name, timm.list_models()).split('Choose')[0]}")
    return name


def weights_file(spec: Architecture) -> Path:
    """Return the file of the trunk's pretrained weights, downloading it first, with notice, if need be."""
    if supplied := SUPPLIED.get((spec.trunk, spec.pretrained)):
        return supplied
    if isinstance(spec.pretrained, str):
        if not Path(spec.pretrained).is_file():
            raise GatenasError(f"architecture.pretrained: {spec.pretrained} is not a file.")
        return Path(spec.pretrained)
    import huggingface_hub as hub
    import timm

    name = _name(spec)
    try:
        repository = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
    except RuntimeError as error:
        raise GatenasError(f"timm has no weights '{name}': {error}") from None
    if not repository:
        raise GatenasError(f"timm has no weights for '{name}'. Set architecture.pretrained to a file, or to false.")
    if isinstance(cached := hub.try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    say(f"Downloading the weights of {name} from huggingface.co/{repository}.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, "model.safetensors"))  # fails at once when offline
        with hub.utils.disable_progress_bars():
            return Path(hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client raises its own errors and its HTTP library's
        raise GatenasError(
            f"Could not download {repository} ({type(error).__name__}). "
            "Connect to the network, or set architecture.pretrained to a local weights file."
        ) from error


@lru_cache(maxsize=12)
@torch.no_grad()
def _template(name: str, weights: Path | None) -> Template:
    import timm

    source = {"file": str(weights)} if weights else None
    try:
        with torch.random.fork_rng(devices=[]):  # or a job's weights would depend on what is cached
            model = timm.create_model(name, bool(weights), pretrained_cfg_overlay=source, num_classes=0).eval()
    except Exception as error:
        raise GatenasError(f"timm could not make '{name}' from {weights}: {str(error)[:200]}") from error
    ends = {info["module"]: info["num_chs"] for info in getattr(model, "feature_info", [])}
    stages: list[nn.Sequential] = []
    channels: list[int] = []
    pending = nn.Sequential()
    for outer, child in model.named_children():
        opened = any(end.startswith(f"{outer}.") for end in ends) and isinstance(child, nn.Sequential)
        for path, layer in [(f"{outer}.{k}", m) for k, m in child.named_children()] if opened else [(outer, child)]:
            # ResNet's max-pool belongs to its stem.
            (stages[-1] if stages and not pending and isinstance(layer, nn.MaxPool2d) else pending).append(layer)
            if found := [count for end, count in ends.items() if f"{end}.".startswith(f"{path}.")]:
                stages.append(pending)
                channels.append(found[-1])
                pending = nn.Sequential()
    image = torch.linspace(0, 1, 3 * 64 * 64).reshape(1, 3, 64, 64)
    try:
        features = model(image)
        chained = bool(stages) and torch.allclose(nn.Sequential(*stages, pending)(image), features)
    except (RuntimeError, AssertionError, TypeError, NotImplementedError):
        chained = False
    if not chained:
        raise GatenasError(f"timm's '{name}' is not a chain of convolutional stages. Try a ResNet or a MobileNet.")
    config = vars(model)["pretrained_cfg"]
    return Template(stages, channels, pending, features.shape[1], config["mean"], config["std"])


def template(spec: Architecture, weights: bool = False) -> Template:
    """Return the spec's timm network, shared between callers, with its pretrained weights if `weights`."""
    return _template(_name(spec), weights_file(spec) if weights and spec.pretrained else None)


def timm_trunk(spec: Architecture, weights: bool) -> tuple[nn.Sequential, int]:
    """Return a trunk and the length of its feature vector."""
    whole = template(spec, weights)
    count = spec.stages or len(whole.stages)
    if count > len(whole.stages):
        raise GatenasError(f"architecture.stages: {spec.trunk} has only {len(whole.stages)}.")
    complete = count == len(whole.stages)
    layers: list[nn.Module] = []
    for index, (stage, channels) in enumerate(zip(copy.deepcopy(whole.stages[:count]), whole.channels, strict=False)):
        layers.append(Eagle(stage, channels) if spec.attention == "vea" and index < 3 else stage)
        if spec.attention not in ("none", "vea") and index in (min(2, count - 1), 3):
            if spec.grouped and channels % spec.groups:
                raise GatenasError(f"{spec.trunk} has a stage of width {channels}, not {spec.groups} equal groups.")
            layers.append(FadeIn(make_block(channels, spec), channels))
    trunk = nn.Sequential(*layers, copy.deepcopy(whole.head) if complete else GlobalMean())
    if not spec.pretrained:  # every module starts from weights of its own
        for layer in trunk.modules():
            getattr(layer, "reset_parameters", lambda: None)()
    return trunk, whole.features if complete else whole.channels[count - 1]


def first_stages(trunk: nn.Module, count: int | None = None) -> list[nn.Module]:
    """Return the first `count` stages of a timm trunk, or all of it, with their scouts and without our blocks."""
    stages = [layer for layer in trunk.children() if isinstance(layer, nn.Sequential | Eagle)][:count]
    return [part for stage in stages for part in ((stage.stage, stage.scout) if isinstance(stage, Eagle) else (stage,))]


def inherited(trunk: nn.Module) -> list[nn.Parameter]:
    """Return the parameters of a timm trunk that must change slowly.

    Eagle's maps are new but count too: at a new layer's rate one can saturate at zero, and blank a stage for good.
    """
    fresh = {parameter for block in trunk.modules() if isinstance(block, FadeIn) for parameter in block.parameters()}
    return [parameter for parameter in trunk.parameters() if parameter not in fresh]
