"""What the words in a network's name mean."""

import re
from collections.abc import Iterable, Sequence

from gatenas.space.network import inner_shape
from gatenas.space.spec import Architecture

_WORDS = {
    "resnet": "Residual units of two 3×3 convolutions.",
    "plain": "Units of one 3×3 convolution, with no shortcut.",
    "inverted": "Inverted residual units, as in MobileNet: 1×1, depthwise 3×3, 1×1.",
    "factorized": "Residual units of a 3×3, a 3×1 and a 1×3 convolution.",
    "own": "Your own PyTorch modules.",
    r"w(\d+)": "Width: {0} channels in the first stage.",
    r"d(\d+)": "Depth: the number of units in a stage, or in the deepest stage if they differ.",
    r"s(\d+)": "Stages: {0}. A pretrained trunk loses those that come after.",
    "no-head-conv": "The pretrained trunk's last 1×1 convolutions are left off.",
    "taps": "The classifier reads the pooled output of every stage, not only of the last.",
    "se": "Each unit has a squeeze-and-excitation block.",
    "vea": "Vision Eagle Attention: copies of the early stages draw maps that multiply those stages' inputs.",
    r"(\d+) views": "The trunk sees {0} views: the image, its mirror image and a brightened copy.",
    r"x(\d+)": "Modules: {0} such networks side by side. A learnt gate weighs their logits for each image.",
    r"\+": "Different networks side by side, as modules under one gate.",
    "pruned": "Some of its units or channels were removed.",
}
_BLOCKS = {
    "res2": "Res2Net's multi-scale block",
    "ams": "Res2Net's multi-scale block, with channels sorted by attention",
    "dams": "Res2Net's multi-scale block, with channels sorted by attention, and spatial attention",
    "mams": "Res2Net's multi-scale block, with channels sorted by attention, and spatial and channel attention",
}
_STRUCTURES = {"A": "A puts the blocks between the units.", "B": "B puts one inside every unit."}


def glossary(labels: Iterable[str], shape: Sequence[int] | None) -> dict[str, str]:
    """Explain each kind of word in these names by its first example. `shape` is that of the images."""
    found: dict[str, tuple[str, str]] = {}
    for label in dict.fromkeys(labels):
        for word in re.findall(r"\d+ views|\S+", label):
            if entry := _explain(word, shape):
                found.setdefault(entry[0], (word, entry[1]))
    return dict(found.values())


def _explain(word: str, shape: Sequence[int] | None) -> tuple[str, str] | None:
    """Return the kind of a word and its meaning, or None for the name of a library's network."""
    for pattern, meaning in _WORDS.items():
        if match := re.fullmatch(pattern, word):
            return pattern, meaning.format(*match.groups())
    if match := re.fullmatch(r"(.+)-([AB])(\d*)", word):
        block, structure, groups = match.groups()
        split = f" Its channels are split into {groups} groups." if groups else ""
        return f"{block}-{structure}", f"{_BLOCKS.get(block, 'Your own block')}.{split} {_STRUCTURES[structure]}"
    if (match := re.fullmatch(r"(\d+)px", word)) and shape:
        side, (channels, height, width) = int(match[1]), shape
        _, *inner = inner_shape(Architecture(image_size=side), (channels, height, width))
        change = f"from {height} × {width} to" if inner != [height, width] else "the images are already"
        return "px", (
            f"The network resizes its input to about the area of {side} × {side} pixels, and keeps the aspect ratio: "
            f"here {change} {inner[0]} × {inner[1]}."
        )
    return None
