"""`evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gatenas.api import inputs
from gatenas.api.inputs import Location
from gatenas.reports.layouts.data import evaluation as evaluation_layout
from gatenas.reports.live import live_view
from gatenas.reports.results import Result

if TYPE_CHECKING:
    from torch import nn

    from gatenas.data.loading import Data
    from gatenas.deploy.metrics import Evaluation
    from gatenas.deploy.model import Model


@live_view()
def evaluate(
    model: Location | Model,
    data: Data = None,
    *,
    modules: Sequence[nn.Module] = (),
    device: str | None = None,
    eager: bool = False,
) -> Result[Evaluation]:
    """Return a model's metrics on DATA's test split, else its validation split, else all of it.

    Images that the model trained on are left out. With no DATA, it is the test split held out in training.
    """
    from gatenas.deploy.provenance import images_to_score

    scored = images_to_score(inputs.read_card(model), data)
    from gatenas.accel.device import pick_device
    from gatenas.accel.eager import eager_mode
    from gatenas.deploy.metrics import accuracy_with, evaluate_model

    with eager_mode(eager):
        opened, chosen = inputs.open_model(model, modules), pick_device(device)
        found = evaluate_model(opened, scored.images, chosen)
        twins = scored.twins
        with_twins = accuracy_with(opened, twins, found["accuracy"], found["images"], chosen) if twins else None
    evaluation: Evaluation = {
        **found,
        "split": scored.split,
        "split_from": scored.origin,
        "source": scored.source,
        "new_images": scored.new_images,
        "twins": len(twins or ()),
        "accuracy_with_twins": with_twins,
    }
    return Result(evaluation, evaluation_layout)
