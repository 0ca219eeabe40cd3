"""`gatenas train`."""

from typing import Annotated

from gatenas.cli import options as shared
from gatenas.cli.options import app, call, option, show


@app.command(epilog="Example: gatenas train cifar10 --arch dams-a4 --epochs 30")
def train(
    data: shared.Data = None,
    arch: Annotated[
        str | None, option("--arch", "PRESET|FILE", "A preset (`gatenas inspect` lists them), or a config file.")
    ] = None,
    start: Annotated[
        str | None, option("--from", "MODEL", "Fine-tune this model, as on new images or classes.")
    ] = None,
    epochs: shared.Epochs = None,
    metric: shared.Metric = None,
    out: shared.Out = None,
    config: shared.Config = None,
    overrides: shared.Set = None,
    seed: shared.Seed = None,
    device: shared.Device = None,
    eager: shared.Eager = False,
    plugin: shared.Plugin = None,
    as_json: shared.Json = False,
) -> None:
    """Train one architecture, or fine-tune a model.

    Run the same command again to resume.
    """
    show(call("train", locals()), as_json)
