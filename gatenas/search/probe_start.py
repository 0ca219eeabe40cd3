"""Starting `train` as a search starts its trials: a pretrained trunk's head begins as a linear probe."""

import torch

from gatenas.data.images import Images
from gatenas.search.screening import Prober, head_weights, pass_of
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture
from gatenas.trainers import defaults

IMAGES_PER_CLASS, MIN_PER_CLASS, MAX_IMAGES = 60, 5, 3000


def suits(spec: Architecture, recipe: Recipe) -> bool:
    """Whether the rates that follow a probe were measured for these trunks, and training keeps the probe's features.

    `recipe` is resolved.
    """
    return bool(recipe.freeze and recipe.pixels == "standard" and not spec.layout) and all(
        module.fine_tuned
        and module.trunk.startswith("timm:")
        and module.untagged_name in defaults.TRUNK_RATES
        and module.views == 1
        and module.attention != "vea"
        for module in spec.module_specs
    )


def probe_heads(spec: Architecture, recipe: Recipe, images: Images, device: torch.device) -> bytes:
    """Return the weights of every module's head, fitted on a sample of the training images."""
    classes, balanced = len(images.classes), recipe.metric == "balanced_accuracy"
    count = max(min(IMAGES_PER_CLASS * classes, MAX_IMAGES), MIN_PER_CLASS * classes)
    probes = [Prober(images, device, count, balanced, {pass_of(one): one}).probe(one) for one in spec.module_specs]
    return head_weights(spec, probes)
