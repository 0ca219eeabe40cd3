"""`gatenas audit`."""

from typing import Annotated

from typer import Option

from gatenas.cli.options import Config, Data, Device, Eager, Json, Out, Set, app, call, show


@app.command(epilog="Example: gatenas audit photos/")
def audit(
    data: Data = None,
    scratch: Annotated[
        bool, Option("--scratch", help="Use no pretrained weights. This finds fewer wrong labels.")
    ] = False,
    thumbnails: Annotated[bool, Option(help="Show some of your images on the page.")] = True,
    out: Out = None,
    config: Config = None,
    overrides: Set = None,
    device: Device = None,
    eager: Eager = False,
    as_json: Json = False,
) -> None:
    """Check a data set for leaks, wrong labels and outliers.

    No file of the data is changed.
    """
    show(call("audit", locals()), as_json)
