"""`gatenas export` and `predict`."""

from typing import Annotated

from typer import Argument, Option

from gatenas.cli.options import Device, Eager, Json, Model, OwnData, Plugin, app, call, option, show
from gatenas.errors import GatenasError


@app.command(epilog="Example: gatenas export results/sample/best --format onnx --int8")
def export(
    source: Annotated[str, Argument(metavar="RUN|MODEL", help="A search's folder or a model folder.")],
    format: Annotated[
        str | None, option("--format", "NAME", "onnx, litert, pt2 or config. Default: onnx, or config for a RUN.")
    ] = None,
    top: Annotated[
        int | None, option("--top", "N", "With --format config, how many of a search's best to write.")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Quantise weights and activations to 8 bits.")] = False,
    fp16: Annotated[bool, Option("--fp16", help="Store weights in 16 bits.")] = False,
    native_size: Annotated[
        bool, Option("--native-size", help="Fix the input to one image at the network's own size, with no resizing.")
    ] = False,
    max_drop: Annotated[
        float | None, option("--max-drop", "POINTS", "Accuracy that int8 may lose. Default: 1.")
    ] = None,
    data: OwnData = None,
    device: Device = None,
    out: Annotated[str | None, option("--out", "DIR", "Output folder or file. Default: in RUN or MODEL.")] = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Export to ONNX, LiteRT, torch.export or a config file."""
    show(call("export", locals()), as_json)


@app.command(epilog="Example: gatenas predict results/photos/best new-photos/ --top-k 3 --csv labels.csv")
def predict(
    model: Model,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Image files, or folders of them.")],
    top_k: Annotated[int, option("--top-k", "K", "Labels for each image. Default: 1.")] = 1,
    csv: Annotated[str | None, option("--csv", "FILE", "Write CSV to this file, or - for stdout.")] = None,
    device: Device = None,
    eager: Eager = False,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Classify images."""
    from gatenas.accel.eager import eager_mode
    from gatenas.api import inputs, stream_predictions
    from gatenas.reports import answers
    from gatenas.reports.live import live_view

    if as_json and csv == "-":
        raise GatenasError("--json and --csv - would both write to stdout. Give --csv a file.")
    with live_view(), eager_mode(eager):
        rows = stream_predictions(model, paths, top_k=top_k, device=device)
        answers.write(rows, inputs.read_card(model), top_k, as_json, csv)
