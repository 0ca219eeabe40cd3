"""The command line: parse arguments, call the function of the same name, print."""

import errno
import gc
import json
import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import gatenas
from gatenas.errors import GatenasError
from gatenas.text import count, printable

if TYPE_CHECKING:
    from gatenas.reports.results import Result

YOUNG_OBJECTS = 50_000
"""Between collections. The usual 700 has the collector walk all of PyTorch again and again as it is imported."""

app = typer.Typer(
    help="Search small CNNs on your images, prune them at the attention gate, and export the best.",
    epilog="Example: gatenas search photos/ --max-latency-ms 5 --time 10m",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _load_plugins(paths: list[str] | None) -> list[str] | None:
    for path in paths or ():
        from gatenas.space.plugins import load_plugin

        load_plugin(path)
    return paths


def _option(name: str, metavar: str, help: str, **settings: Any) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=False, **settings)


DATA_HELP = "An image folder, a manifest, an .npz or a data set's name."
Data = Annotated[str | None, Argument(metavar="[DATA]", help=f"{DATA_HELP} Left out, the embedded sample.")]
OwnData = Annotated[str | None, _option("--data", "DATA", "Where the model's own data is, if it has moved.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A model folder, or a search's folder for its best model.")]
Out = Annotated[str | None, _option("--out", "DIR", "Where to write. By default results/<name>.")]
Config = Annotated[str | None, _option("--config", "FILE", "A YAML file of settings.")]
Set = Annotated[list[str] | None, _option("--set", "KEY=VALUE", "One setting, as in architecture.modules=4.")]
Seed = Annotated[int | None, _option("--seed", "N", "Seeds weights, batches and sampling. By default 0.")]
Device = Annotated[str | None, _option("--device", "NAME", "cpu, cuda, cuda:N or mps. By default the best there is.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Plugin = Annotated[
    list[str] | None, _option("--plugin", "FILE", "Python that registers a block.", callback=_load_plugins)
]
Epochs = Annotated[float | None, _option("--epochs", "N", "Passes over the training images.")]
Metric = Annotated[str | None, _option("--metric", "NAME", "accuracy or balanced_accuracy. Follows the data.")]
MaxParams = Annotated[str | None, _option("--max-params", "N", "Most parameters, as in 500k.")]
MaxMacs = Annotated[str | None, _option("--max-macs", "N", "Most multiply-adds for an image, as in 50M.")]
MaxLatency = Annotated[float | None, _option("--max-latency-ms", "X", "Most time for an image in ONNX Runtime here.")]
Backend = Annotated[str | None, _option("--backend", "NAME", "local or ray. By default ray with several GPUs.")]
Address = Annotated[str | None, _option("--address", "HOST:PORT", "A Ray cluster to join.")]
Gpus = Annotated[int | None, _option("--gpus", "N", "How many GPUs to use. By default all.")]


def _call(function: str, given: dict[str, Any]) -> "Result":
    """Call the API with a command's arguments, which have its parameters' names."""
    ours = ("as_json", "plugin", "table", "csv")
    return getattr(gatenas, function)(**{k: v for k, v in given.items() if v is not None and k not in ours})


def _print(result: "Result", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        result.print()


@app.command(epilog="Example: gatenas search photos/ --max-params 500k --time 10m")
def search(
    data: Data = None,
    trials: Annotated[int | None, _option("--trials", "N", "Distinct architectures to try.")] = None,
    time: Annotated[str | None, _option("--time", "T", "Time for the whole command, as in 8m.")] = None,
    max_params: MaxParams = None,
    max_macs: MaxMacs = None,
    max_latency_ms: MaxLatency = None,
    sampler: Annotated[str | None, _option("--sampler", "NAME", "tpe (default), random, grid, gp or nsga2.")] = None,
    metric: Metric = None,
    backend: Backend = None,
    address: Address = None,
    gpus: Gpus = None,
    out: Out = None,
    config: Config = None,
    overrides: Set = None,
    seed: Seed = None,
    device: Device = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Find, train, prune and export the best network that fits.

    The same command again resumes, or extends the search if the budget grew.
    """
    _print(_call("run_search", locals()), as_json)


@app.command(epilog="Example: gatenas train cifar10 --arch dams-a4 --epochs 30")
def train(
    data: Data = None,
    arch: Annotated[str | None, _option("--arch", "PRESET|FILE", "A preset, or an exported config.")] = None,
    epochs: Epochs = None,
    metric: Metric = None,
    out: Out = None,
    config: Config = None,
    overrides: Set = None,
    seed: Seed = None,
    device: Device = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Train one architecture. The same command again resumes."""
    _print(_call("train", locals()), as_json)


@app.command(epilog="Example: gatenas prune results/sample-m3c6-reg --max-drop 0.5")
def prune(
    model: Model,
    alpha: Annotated[float | None, _option("--alpha", "A", "Remove the modules that score under this.")] = None,
    keep: Annotated[int | None, _option("--keep", "K", "Keep this many modules.")] = None,
    max_drop: Annotated[float | None, _option("--max-drop", "POINTS", "Most validation accuracy to lose.")] = None,
    max_params: MaxParams = None,
    max_macs: MaxMacs = None,
    max_latency_ms: MaxLatency = None,
    early_exit: Annotated[bool, Option("--early-exit", help="Skip later modules once an image is sure.")] = False,
    retrain: Annotated[bool, Option("--retrain", help="Train the smaller architecture afresh.")] = False,
    data: OwnData = None,
    out: Out = None,
    device: Device = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Write a copy of a model with fewer modules, or with early exit."""
    _print(_call("prune", locals()), as_json)


@app.command(epilog="Example: gatenas export results/sample/best --format onnx --int8")
def export(
    source: Annotated[str, Argument(metavar="RUN|MODEL", help="A search's folder or a model folder.")],
    format: Annotated[str | None, _option("--format", "NAME", "config (for a run), onnx (for a model) or pt2.")] = None,
    top: Annotated[int | None, _option("--top", "N", "How many configs, best first.")] = None,
    int8: Annotated[bool, Option("--int8", help="Quantise the ONNX model.")] = False,
    max_drop: Annotated[float | None, _option("--max-drop", "POINTS", "What int8 may lose. By default 1.")] = None,
    data: OwnData = None,
    out: Annotated[str | None, _option("--out", "DIR", "Where to write. By default within RUN or MODEL.")] = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Write the best configs, or a model that runs without gatenas."""
    _print(_call("export", locals()), as_json)


@app.command(epilog="Example: gatenas evaluate results/photos/best new-photos/")
def evaluate(
    model: Model,
    data: Annotated[str | None, Argument(metavar="[DATA]", help=f"{DATA_HELP} Left out, the model's own.")] = None,
    device: Device = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Score a model on DATA's test split, or on all of it if it has no splits."""
    _print(_call("evaluate", locals()), as_json)


@app.command(epilog="Example: gatenas predict results/photos/best new-photos/ --top-k 3 --csv labels.csv")
def predict(
    model: Model,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Pictures, or folders of them.")],
    top_k: Annotated[int, _option("--top-k", "K", "How many labels for each picture. By default 1.")] = 1,
    csv: Annotated[str | None, _option("--csv", "FILE", "Write CSV to this file, or - for stdout.")] = None,
    device: Device = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Label pictures."""
    from gatenas.api import inputs, stream_predictions
    from gatenas.reports import answers
    from gatenas.reports.live import live_view

    if as_json and csv == "-":
        raise GatenasError("--json and --csv - would both write to stdout. Give --csv a file.")
    with live_view():
        rows = stream_predictions(model, paths, top_k=top_k, device=device)
        answers.write(rows, inputs.read_card(model), top_k, as_json, csv)


@app.command(epilog="Example: gatenas compare cifar10 --arch resnet32 --arch dams-a4 --seeds 3 --format markdown")
def compare(
    data: Data = None,
    arch: Annotated[list[str] | None, _option("--arch", "PRESET|FILE", "An arm. The first is the reference.")] = None,
    vary: Annotated[str | None, _option("--vary", "KEY=A,B", "Make arms from one key's values.")] = None,
    seeds: Annotated[int | None, _option("--seeds", "N", "Runs of each arm. By default 3.")] = None,
    table: Annotated[str, _option("--format", "NAME", "table (default), csv, markdown or latex.")] = "table",
    epochs: Epochs = None,
    metric: Metric = None,
    backend: Backend = None,
    address: Address = None,
    gpus: Gpus = None,
    out: Out = None,
    config: Config = None,
    overrides: Set = None,
    seed: Seed = None,
    device: Device = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Learn whether a block or a setting helps: one recipe, the same seeds, an interval."""
    if table not in ("table", "csv", "markdown", "latex"):
        raise GatenasError(f"--format {table}: choose table, csv, markdown or latex.")
    result = _call("compare", locals())
    if as_json or table == "table":
        _print(result, as_json)
    else:
        from gatenas.reports.layouts import comparison_table

        print(comparison_table(result, raw=table == "csv").text(table), end="")
        print(printable("\n".join(arm["words"] for arm in result["arms"][1:])), file=sys.stderr)


@app.command(epilog="Example: gatenas inspect mams-b4 --classes 100")
def inspect(
    target: Annotated[
        str | None, Argument(metavar="[PRESET|FILE|MODEL|RUN|DATA]", help="Left out, list presets.")
    ] = None,
    classes: Annotated[int | None, _option("--classes", "N", "Classes to count an architecture for.")] = None,
    config: Config = None,
    overrides: Set = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Say what something is, and what it costs."""
    _print(_call("inspect", locals()), as_json)


@app.command(epilog="Example: gatenas report results/photos --no-thumbnails")
def report(
    folder: Annotated[str, Argument(metavar="RUN|MODEL", help="A search, a comparison or a model.")],
    thumbnails: Annotated[bool, Option(help="Show some of your images on the page.")] = True,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Write report.html, even during a run."""
    _print(_call("report", locals()), as_json)


@app.command(epilog="Example: gatenas cache --clear")
def cache(clear: Annotated[bool, Option("--clear", help="Empty it.")] = False, as_json: Json = False) -> None:
    """Show or clear the cache of decoded images."""
    from gatenas.data import cache

    freed = cache.clear() if clear else 0
    usage = cache.usage() | {"freed_bytes": freed}
    words = f"{usage['path']} holds {count(usage['bytes'])}B of at most {count(usage['limit_bytes'])}B."
    print(json.dumps(usage) if as_json else printable(f"Freed {count(freed)}B. {words}" if clear else words))


def _interrupt(number: int, _: object) -> None:
    print("\nStopped. Finished work is kept: run the same command to go on.", file=sys.stderr)
    raise KeyboardInterrupt


def main() -> None:
    """Run the command line. A mistake ends in one message and exit status 2."""
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # looking for them reads every installed package
    gc.set_threshold(YOUNG_OBJECTS)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        app(prog_name="gatenas")
    except (GatenasError, OSError) as error:
        full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        mend = ". Finished work is kept: make room, and run the same command to go on." if full else ""
        print(printable(f"Error: {error}{mend}"), file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # or Python spends a second on its way out, searching PyTorch's objects for cycles
