"""`gatenas evaluate`, `inspect` and `cache`."""

import json
from typing import Annotated

from typer import Argument, Option

from gatenas.cli.options import DATA_HELP, Config, Device, Eager, Json, Model, Plugin, Set, app, call, option, show
from gatenas.text import byte_size, printable


@app.command(epilog="Example: gatenas evaluate results/photos/best new-photos/")
def evaluate(
    model: Model,
    data: Annotated[str | None, Argument(metavar="DATA", help=f"{DATA_HELP} Default: the model's own.")] = None,
    device: Device = None,
    eager: Eager = False,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled images.

    It uses DATA's test split, else its validation split, else all of it. Images seen in training are left out.
    """
    show(call("evaluate", locals()), as_json)


@app.command(epilog="Example: gatenas inspect mams-b4 --classes 100")
def inspect(
    target: Annotated[
        str | None, Argument(metavar="PRESET|FILE|MODEL|RUN|DATA", help="Default: list the presets.")
    ] = None,
    classes: Annotated[int | None, option("--classes", "N", "Number of classes, for an architecture's cost.")] = None,
    csv: Annotated[
        str | None, option("--csv", "FILE", "Write each image of DATA, with its split and duplicates, to this file.")
    ] = None,
    config: Config = None,
    overrides: Set = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Describe a preset, a config, a model, a run or a data set."""
    show(call("inspect", locals()), as_json)


@app.command(epilog="Example: gatenas cache --clear")
def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False, as_json: Json = False) -> None:
    """Show or clear the cache of decoded images."""
    from gatenas.data import cache

    freed = cache.clear() if clear else 0
    usage = cache.usage()
    words = f"{usage['path']} holds {byte_size(usage['bytes'])} of at most {byte_size(usage['limit_bytes'])}."
    print(
        json.dumps({**usage, "freed_bytes": freed})
        if as_json
        else printable(f"Freed {byte_size(freed)}. {words}" if clear else words)
    )
