"""The parts of a recipe that follow from the data, the network and the device."""

import math
from statistics import median

from gatenas.data.images import Images
from gatenas.records import Settings
from gatenas.space.network import Network, inner_shape
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture

MIN_STEPS = 400
"""A short run gets a smaller batch, so that it takes about this many steps."""
FINE_TUNING_RATE = 2e-4
TRUNK_RATES = {"mobilenetv3_large_100": 5e-4, "mobilenetv3_small_100": 1.5e-4, "mobilenetv4_conv_small": 6e-5}
"""The best rates found from a probe's head, with BatchNorm frozen, on validation images of flowers and CIFAR-10.

The last two have weights a third as large as the first, and at its rate they end up worse than their probes.
"""
PROBE_HEAD_RATE = 1e-3
"""What a probe's head learns at, whatever its trunk's rate."""
RELATIVE_RATE = 0.01
"""After pruning: AdamW's rate over the size of a typical weight, which differs fivefold between published trunks."""
FULL_RATE_STEPS = 100
"""A shorter fine-tune gets a lower rate in proportion: 20 steps at the usual rate left a probe two points worse."""
NEW_LAYER_LR_SCALE = 10.0
GATE_TRAVEL = 20.0
"""`gate_lr` x steps. Adam moves about its rate a step, the schedule leaves 0.3 of that, so a logit can go to -6."""
FROZEN_STAGES = 3
"""The first stages of a pretrained trunk cost the most to train and have the least to learn."""
DECAY = {"muon": 5e-4, "sgd": 5e-4, "adam": 0.0, "adamw": 0.05}


def _power_of_two(value: float, low: int, high: int) -> int:
    return max(low, min(high, 2 ** int(math.log2(max(value, 1)))))


def _frozen_stages(architecture: Architecture) -> int:
    """Freeze the early stages, unless so few stages are kept that little else could learn."""
    return min([FROZEN_STAGES, *(max(0, module.stages - 2) for module in architecture.module_specs if module.stages)])


def resolve(recipe: Recipe, architecture: Architecture, images: Images, on_gpu: bool) -> Recipe:
    """Return the recipe with every open key filled in."""
    _, height, width = inner_shape(architecture, images.shape)
    count = len(images.train)
    inherits = architecture.fine_tuned or architecture.user_defined
    epochs = recipe.epochs or (5 if inherits else 30 if on_gpu else 10)
    pixels = 2**23 if on_gpu else 2**20 if inherits else 2**21
    largest = _power_of_two(pixels / (height * width), 16, 512 if on_gpu else 128)
    batch = recipe.batch_size or _power_of_two(min(epochs * count / MIN_STEPS, count / 4), min(32, largest), largest)
    rates = {"muon": 0.08 * (batch / 512) ** 0.15, "sgd": 0.1 * batch / 128, "adam": 1e-3, "adamw": 1e-3}
    freezes = architecture.fine_tuned and recipe.optimizer == "muon" and images.are_photos
    defaults = {
        "epochs": epochs,
        "batch_size": batch,
        "lr": round(FINE_TUNING_RATE if inherits and recipe.optimizer != "sgd" else rates[recipe.optimizer], 5),
        "weight_decay": DECAY[recipe.optimizer],
        "freeze": _frozen_stages(architecture) if freezes else 0,
        "metric": "balanced_accuracy" if images.skewed else "accuracy",
    }
    filled = recipe.changed(**{key: value for key, value in defaults.items() if getattr(recipe, key) is None})
    return with_fitting_optimizer(filled, architecture)


def with_fitting_optimizer(recipe: Recipe, architecture: Architecture) -> Recipe:
    """Return the recipe with AdamW in place of Muon if weights are inherited, since Muon would rescale them."""
    if recipe.optimizer != "muon" or not (architecture.fine_tuned or architecture.user_defined):
        return recipe
    return recipe.changed(optimizer="adamw", new_layer_lr_scale=recipe.new_layer_lr_scale or NEW_LAYER_LR_SCALE)


def recovery_rate(pruned: Network, share_left: float) -> float:
    """Return the rate for a pruned pretrained network. It falls with the share of the cost that is left, to a fifth."""
    sizes = [float(weight.detach().square().mean().sqrt()) for weight in pruned.parameters() if weight.ndim > 1]
    return float(f"{RELATIVE_RATE * median(sizes) * max(0.2, 1 - share_left):.2g}")


def economical(
    recipe: Recipe, architecture: Architecture, images: Images, on_gpu: bool, peak: float | None = None
) -> Recipe:
    """Fit a recipe to a search's short runs. Keys already set stay, and `peak` replaces a pretrained trunk's own rate.

    It starts on smaller images where that gives more for the time: tiny images have no detail to spare, and each new
    size costs a GPU a capture that only a long run repays. And its gates learn fast enough to close before it ends.
    """
    _, height, width = inner_shape(architecture, images.shape)
    long_enough = (recipe.epochs or 0) * len(images.train) >= (10**6 if on_gpu else 2 * 10**4)
    pays = architecture.from_scratch and min(height, width) >= 32 and long_enough
    wanted: Settings = {"progressive": pays}
    resolved = resolve(recipe, architecture, images, on_gpu)
    assert resolved.epochs and resolved.batch_size and resolved.lr
    steps = resolved.epochs * len(images.train) / resolved.batch_size
    if architecture.fine_tuned:  # a probe's head holds only while BatchNorm keeps its pretrained statistics
        wanted["freeze"] = _frozen_stages(architecture)
        rates = {} if recipe.optimizer == "sgd" else TRUNK_RATES
        peak = peak or min(rates.get(module.untagged_name, resolved.lr) for module in architecture.module_specs)
        wanted["lr"] = float(f"{peak * min(1, steps / FULL_RATE_STEPS):.2g}")
        wanted["new_layer_lr_scale"] = round(max(1, PROBE_HEAD_RATE / (recipe.lr or peak)), 1)
    if architecture.modules > 1 and (recipe.sparsity or recipe.keep):
        wanted["gate_lr"] = float(f"{min(1.0, GATE_TRAVEL / steps):.2g}")
    return recipe.changed(**wanted | recipe.given())


def augmented(recipe: Recipe, architecture: Architecture, flip: bool, crop: bool) -> Recipe:
    """Turn on as much of the allowed augmentation as a run this long profits from. Keys already set stay."""
    epochs = recipe.epochs or 0
    wanted: Settings
    if architecture.fine_tuned:
        wanted = {"flip": flip and epochs >= 2, "crop": "photo" if crop and epochs >= 4 else None}
    else:
        wanted = {
            "flip": flip and epochs >= 15,
            "crop": "shift" if crop and epochs >= 20 else None,
            "cutout": 0.375 if crop and epochs >= 60 else None,
        }
    return recipe.changed(**{key: value for key, value in wanted.items() if value} | recipe.given())
