"""Loading a user's checkpoint into a model: whole, or not at all, and without running any code from the file."""

import argparse
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from gatenas.errors import GatenasError

Tensors = dict[str, Tensor]

LUMA = (0.299, 0.587, 0.114)
"""The share of red, green and blue in Pillow's grey."""
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int64")),
    *((np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]
"""What training scripts save beside their weights, such as their arguments and best score. These only hold data."""


def read(path: Path) -> Any:
    """Return the content of a safetensors file, or of one that `torch.save` wrote."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # eight bytes of length, and then JSON
        if is_safetensors:
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # an unpickler raises anything for a damaged file
        if isinstance(error, pickle.UnpicklingError) and (found := re.search(r"GLOBAL (\S+)", str(error))):
            raise GatenasError(
                f"{path} holds a pickled {found[1]}, and loading that could run code. "
                "Save the weights alone, with torch.save(model.state_dict(), FILE)."
            ) from None
        raise GatenasError(
            f"{path} is damaged, or is not a state dict saved by safetensors or torch.save ({type(error).__name__})."
        ) from None


def load_into(model: nn.Module, path: Path, name: str, classifier: Sequence[str]) -> None:
    """Give `model`, called `name`, every one of its weights from a checkpoint, or raise `GatenasError`.

    `classifier` holds the paths of the last layers in the library's model. If `model` was made without them, the
    checkpoint's own classifier is left out. No other tensor may be left over.
    """
    state = model.state_dict()
    wanted = {key: value for key, value in state.items() if not key.endswith("num_batches_tracked")}
    candidates = list(_state_dicts(read(path)))
    if not candidates:
        raise GatenasError(f"{path} holds no weights. Save them with torch.save(model.state_dict(), FILE).")
    if any(key.startswith("branches.0.trunks.") for key in candidates[0]):
        raise GatenasError(
            f"{path} is a gatenas model's weights. To fine-tune it: gatenas train DATA --from {path.parent}"
        )
    problems = []
    for tensors in candidates:
        for prefix in _prefixes(tensors, wanted):
            found = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
            found = _adapted(found, wanted, classifier)
            if not (problem := _mismatch(found, wanted, classifier)):
                state.update({key: found[key] for key in wanted})  # in place, to keep the layers' versions
                model.load_state_dict(state)
                return
            problems.append((len(found.keys() & wanted.keys()), problem))
    problem = max(problems, key=lambda one: one[0])[1]
    mend = "Name the network that saved it."
    if problem.endswith(" classes"):
        mend = f"Give the data that it was trained on, or fine-tune it: train --set architecture.pretrained={path}"
        mend += f" --set architecture.trunk={name}"
    raise GatenasError(f"{path} does not fit {name}: {problem}. {mend}")


def _state_dicts(content: Any, depth: int = 3) -> Iterator[Tensors]:
    """Yield each dict of tensors, under whatever key a script put it. A moving average comes after the model."""
    if isinstance(content, Mapping) and depth:
        if tensors := {str(key): value for key, value in content.items() if isinstance(value, Tensor)}:
            yield tensors
        for key in sorted(content, key=lambda key: "ema" in str(key).lower()):
            yield from _state_dicts(content[key], depth - 1)


def _prefixes(tensors: Tensors, wanted: Tensors) -> list[str]:
    """Return what wrappers may have put before each key, such as `module.` or `model._orig_mod.`."""
    first = next(iter(wanted))
    prefixes = [key.removesuffix(first) for key in tensors if f".{key}".endswith(f".{first}")]
    return sorted(prefixes, key=lambda prefix: (len(prefix), "ema" in prefix.lower())) or [""]


def _adapted(found: Tensors, wanted: Tensors, classifier: Sequence[str]) -> Tensors:
    """Return the tensors without auxiliary heads, and with a replaced classifier or a grey stem in the model's form."""
    ignored = r"aux.*|.*num_batches_tracked|n_averaged"
    found = {key: found[key] for key in found if key in wanted or not re.fullmatch(ignored, key, re.IGNORECASE)}
    missing, extra = sorted(wanted.keys() - found.keys()), sorted(found.keys() - wanted.keys())
    if missing == [f"{classifier[0]}.bias", f"{classifier[0]}.weight"] and len(extra) == 2:
        found |= {new: found.pop(old) for new, old in zip(missing, extra, strict=True)}  # as in Sequential(Dropout, fc)
    stem = next((key for key, value in wanted.items() if value.ndim == 4 and value.shape[1] == 3), "")
    if stem in found and found[stem].ndim == 4 and found[stem].shape[1] == 1:
        found[stem] = found[stem] * torch.tensor(LUMA)[:, None, None]
    return found


def _mismatch(found: Tensors, wanted: Tensors, classifier: Sequence[str]) -> str | None:
    heads = tuple(f"{path}." for path in classifier)
    extra = [key for key in found if key not in wanted]
    if not any(key.startswith(heads) for key in wanted):
        layers = {key.split(".")[0] for key in wanted}
        extra = [key for key in extra if key.split(".")[0] in layers and not key.startswith(heads)]
    if missing := [key for key in wanted if key not in found]:
        instead = f", and has others such as {extra[0]}" if extra else ""
        return f"it lacks {len(missing)} of {len(wanted)} tensors, such as {missing[0]}{instead}"
    if extra:
        return f"it has {len(extra)} tensors that would be left out, such as {extra[0]}"
    for key, value in wanted.items():
        if found[key].shape != value.shape:
            if key.startswith(heads) and found[key].ndim and found[key].shape[1:] == value.shape[1:]:
                return f"its classifier has {len(found[key])} outputs, and there are {len(value)} classes"
            return f"its {key} has shape {tuple(found[key].shape)}, not {tuple(value.shape)}"
        if not found[key].float().isfinite().all():
            return f"its {key} is not finite"
    return None
