"""`gatenas report`."""

from typing import Annotated

from typer import Argument, Option

from gatenas.cli.options import Json, Plugin, app, call, show


@app.command(epilog="Example: gatenas report results/photos --no-thumbnails")
def report(
    folder: Annotated[
        str, Argument(metavar="RUN|MODEL", help="The folder of a search, survey, comparison, audit or model.")
    ],
    thumbnails: Annotated[bool, Option(help="Show some of your images on the page.")] = True,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Write report.html for a model or a run, even a running one."""
    show(call("report", locals()), as_json)
