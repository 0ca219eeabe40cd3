"""Finding the files that a manifest means, when it gives ids, bare names or another machine's paths."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gatenas.data import sizing
from gatenas.data.source import split_mentioned
from gatenas.data.walking import names_a_picture, walk
from gatenas.errors import GatenasError

Matches = list[tuple[str, str]]
"""The files that one name could mean, each after the folder that the name would be relative to."""


def locate(names: Sequence[str], labels: Sequence[str], split: str | None, folder: Path, root: Path) -> list[str]:
    """Return a file for each name: relative to `folder` if they are there, or else anywhere below `root`.

    Where a name fits several files, the `split` or the label must tell their folders apart. A name that fits none
    comes back as written, so that decoding reports it.
    """
    written = [str(folder / name) for name in names]
    sampled = sizing.sample_positions(len(names))
    if 2 * sum(os.path.isfile(written[position]) for position in sampled) >= len(sampled):  # noqa: PTH113 - never raises
        return written
    by_name: dict[str, list[str]] = {}
    for path in walk(root):
        name = _key(os.path.basename(path))  # noqa: PTH119 - building a Path costs more than the call
        for key in (name, name.rpartition(".")[0]):
            by_name.setdefault(key, []).append(path)
    matches = [_matches(name, by_name) for name in names]
    held = Counter(base for found in matches for base in {base for base, _ in found})
    if own := {base for base in held if split and split_mentioned(os.path.relpath(base, root)) == split}:
        matches = [[match for match in found if match[0] in own] for found in matches]
    matches = [
        [match for match in found if match[0].endswith(f"/{label}")] or found
        for found, label in zip(matches, labels, strict=True)
    ]
    if any(len(found) > 1 for found in matches):
        complete = [base for base, count in held.items() if count == len(names)]
        if len(complete) == 1:
            matches = [[match for match in found if match[0] in complete] for found in matches]
    for name, found in zip(names, matches, strict=True):
        if len(found) > 1:
            (base, one), (other_base, other) = found[:2]
            hint = f"Say which folder holds the images, as in --set data.image_folder={os.path.relpath(base, folder)}"
            raise GatenasError(
                f"'{name}' could be {one} or {other}. {hint if base != other_base else 'Write its suffix too'}."
            )
    return [found[0][1] if found else path for found, path in zip(matches, written, strict=True)]


def _key(name: str) -> str:
    """Windows and macOS ignore letter case and the spelling of accents, so manifests made there do too."""
    return unicodedata.normalize("NFC", name).lower()


def _matches(name: str, by_name: dict[str, list[str]]) -> Matches:
    """Return the files whose paths end in `name`. Of an absolute name, the longest ending that any file has will do."""
    *folders, last = _key(name).removeprefix("./").split("/")
    by_depth: dict[int, Matches] = {}
    for path in by_name.get(last, ()):
        if names_a_picture(last) and not _key(path).endswith(last):
            continue
        above, depth = path.replace(os.sep, "/").split("/")[:-1], 0
        while depth < min(len(folders), len(above)) and _key(above[-1 - depth]) == folders[-1 - depth]:
            depth += 1
        by_depth.setdefault(depth, []).append(("/".join(above[: len(above) - depth]), path))
    from_elsewhere = re.match(r"/|[A-Za-z]:|\.\./", name)
    return by_depth.get(max(by_depth, default=0) if from_elsewhere else len(folders), [])
