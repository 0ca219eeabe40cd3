"""Where pretrained weights come from."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.space.spec import Architecture

HUB_FILE = "model.safetensors"
SUPPLIED: dict[tuple[str, bool | str], Path] = {}
"""Weights files by `trunk` and `pretrained`, for a worker that was sent them and may have no network."""


class HubUnreachable(GatenasError):
    """The hub did not answer, so no other weights can be downloaded either."""


class Source(NamedTuple):
    """Where pretrained weights are kept."""

    address: str
    licence: str | None = None


def _published(spec: Architecture) -> Source:
    """Return the trunk's repository on the hub."""
    if not (source := spec.kind.builder.published(spec)):
        raise GatenasError(
            f"There are no weights to download for {spec.trunk}. Set architecture.pretrained to a file, or to false."
        )
    return source


def origin(spec: Architecture) -> Source | None:
    """Return where a network's pretrained weights came from and their licence, or None if it uses none.

    The licence of a user's own file is not known. Modules that differ have theirs joined by commas.
    """
    licences: dict[str, str | None] = {}
    for module in spec.module_specs:
        if module.weights_files:
            licences[module.weights_files[0]] = None
        elif module.fine_tuned:
            repository, licence = _published(module)
            licences[f"huggingface.co/{repository}"] = licence
    known = ", ".join(licence or "unknown" for licence in licences.values()) if any(licences.values()) else None
    return Source(", ".join(licences), known) if licences else None


def weights_file(spec: Architecture, download: bool = True) -> Path:
    """Return the file of the trunk's pretrained weights, downloading it first, with notice, if need be."""
    if path := _local_file(spec):
        return path
    if not download:
        raise HubUnreachable(f"The weights of {spec.model_name} have not been downloaded.")
    repository = _published(spec).address
    with _hub(repository) as hub:
        say(f"Downloading the weights of {spec.model_name} from huggingface.co/{repository}.")
        return Path(hub.hf_hub_download(repository, HUB_FILE))


def _local_file(spec: Architecture) -> Path | None:
    if supplied := SUPPLIED.get((spec.trunk, spec.pretrained)):
        return supplied
    if isinstance(spec.pretrained, str):
        path = Path(spec.pretrained)
        if not path.is_file():
            hint = f" To fine-tune a gatenas model: gatenas train DATA --from {path}" if path.is_dir() else ""
            raise GatenasError(f"architecture.pretrained: {path} is not a file.{hint}")
        return path
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(_published(spec).address, HUB_FILE)
    return Path(cached) if isinstance(cached, str) else None


@contextmanager
def _hub(repository: str) -> Iterator[Any]:
    """Yield the hub's client, silenced, once it has found the repository's weights. It asks once, with no retry."""
    import huggingface_hub as hub

    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, HUB_FILE))
        with hub.utils.disable_progress_bars():
            yield hub
    except Exception as error:  # the hub's client raises its own errors and its HTTP library's
        answered = isinstance(error, hub.errors.HfHubHTTPError)
        raise (GatenasError if answered else HubUnreachable)(
            f"Could not download {repository} ({type(error).__name__}). "
            f"{'Choose another trunk' if answered else 'Connect to the network'}, "
            "or set architecture.pretrained to a local weights file."
        ) from error
    finally:
        logger.setLevel(level)
