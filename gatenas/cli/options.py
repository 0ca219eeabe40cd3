"""The application, and the options that several commands share."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import gatenas

if TYPE_CHECKING:
    from gatenas.reports.results import Result

app = typer.Typer(
    help="Find, train, prune and export a small image classifier for your device.",
    epilog="Example: gatenas search photos/ --max-latency-ms 5 --time 10m",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gatenas {version('gatenas')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


def _load_plugins(paths: list[str] | None) -> list[str] | None:
    for path in paths or ():
        from gatenas.space.plugins import load_plugin

        load_plugin(path)
    return paths


def option(name: str, metavar: str, help: str, **settings: Any) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=False, **settings)


DATA_HELP = "Class folders, an archive, a CSV of paths and labels, an .npz, or a name such as cifar10."
Data = Annotated[str | None, Argument(metavar="DATA", help=f"{DATA_HELP} Default: a built-in sample.")]
OwnData = Annotated[str | None, option("--data", "DATA", "The data that the model was trained on, if it has moved.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A model folder, or a search's folder for its best model.")]
Out = Annotated[str | None, option("--out", "DIR", "Output folder. Default: a folder in results/.")]
Config = Annotated[str | None, option("--config", "FILE", "A YAML file of settings.")]
Set = Annotated[list[str] | None, option("--set", "KEY=VALUE", "One setting, as in recipe.lr=0.01. Can be repeated.")]
Seed = Annotated[int | None, option("--seed", "N", "Seed for weights, batches and sampling. Default: 0.")]
Device = Annotated[str | None, option("--device", "NAME", "cpu, cuda, cuda:N or mps. Default: a GPU if there is one.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Eager = Annotated[bool, Option("--eager", help="Use plain PyTorch: no custom kernels, CUDA graphs or bfloat16.")]
Plugin = Annotated[
    list[str] | None,
    option("--plugin", "FILE", "A Python file that registers your own attention block.", callback=_load_plugins),
]
Epochs = Annotated[float | None, option("--epochs", "N", "Passes over the training images.")]
Metric = Annotated[
    str | None,
    option("--metric", "NAME", "accuracy or balanced_accuracy. Default: balanced if the classes are imbalanced."),
]
MaxParams = Annotated[str | None, option("--max-params", "N", "Limit on parameters, as in 500k.")]
MaxMacs = Annotated[str | None, option("--max-macs", "N", "Limit on multiply-adds for one image, as in 50M.")]
MaxLatency = Annotated[
    float | None,
    option("--max-latency-ms", "MS", "Limit on latency: one image, in ONNX Runtime on one thread of this CPU."),
]
MaxSize = Annotated[str | None, option("--max-size", "BYTES", "Limit on the exported file's size, as in 300kB.")]
MaxRam = Annotated[str | None, option("--max-ram", "BYTES", "Limit on peak RAM for activations, as in 256kB.")]
Int8 = Annotated[bool, Option("--int8", help="Quantise to int8, and apply the limits to the quantised model.")]
LatencyCommand = Annotated[
    str | None,
    option(
        "--latency-command", "CMD", "Measure latency on your device: CMD gets a model file and prints milliseconds."
    ),
]
Backend = Annotated[str | None, option("--backend", "NAME", "local or ray. Default: ray if there are several GPUs.")]
Address = Annotated[str | None, option("--address", "HOST:PORT", "A Ray cluster to join.")]
Gpus = Annotated[int | None, option("--gpus", "N", "How many GPUs to use. Default: all.")]


def call(function: str, given: dict[str, Any]) -> "Result":
    """Call the API with a command's arguments, which have its parameters' names."""
    ours = ("as_json", "plugin", "table")
    return getattr(gatenas, function)(**{k: v for k, v in given.items() if v is not None and k not in ours})


def show(result: "Result", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        result.print()
