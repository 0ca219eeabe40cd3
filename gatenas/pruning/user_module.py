"""A user's trained classifier as a model, so that it is pruned like any other."""

import torch
from torch import nn

from gatenas.data.images import Images
from gatenas.deploy.card import Card
from gatenas.deploy.model import Model
from gatenas.deploy.provenance import card_fields
from gatenas.errors import GatenasError
from gatenas.progress import say
from gatenas.space.network import Network, build
from gatenas.space.recipe import Recipe
from gatenas.space.spec import Architecture
from gatenas.trainers.defaults import resolve
from gatenas.trainers.finish import scored
from gatenas.trainers.job import Job
from gatenas.trainers.start import check_classifier

SPEC = Architecture.parse({"trunk": "own"})


def as_model(module: nn.Module, images: Images, device: str | None) -> Model:
    """Return a model that holds a copy of the module, with its figures on these images."""
    if isinstance(module, Network):
        raise GatenasError("prune() takes a model or its folder, not its `network`. Train what gate() returned first.")
    name, classes, size = type(module).__name__, len(images.classes), " x ".join(map(str, images.shape))
    check_classifier(module, images.shape, classes)
    with torch.random.fork_rng(devices=[]):
        network = build(SPEC, images.shape, classes, user_modules=[module]).eval()
    recipe = resolve(Recipe(), SPEC, images, on_gpu=False)
    history = {"job": Job(SPEC, recipe, 0, start=network).key, "curve": [], "modules": [], "cuts": []}
    card = Card(architecture=SPEC, recipe=recipe, seed=0, origins=(0,), history=history, **card_fields(images))
    model = scored(Model(card, network), images, device)
    if model.card.metrics["val_accuracy"] < 1.5 / classes:
        say(
            f"{name} is near chance on these images. It gets {size} pixels in 0..1, so put its normalisation inside "
            f"it, and check that its outputs are in this order: {', '.join(images.classes[:5])}."
        )
    return model
