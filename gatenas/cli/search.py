"""`gatenas search`."""

from typing import Annotated

from typer import Option

from gatenas.cli import options as shared
from gatenas.cli.options import app, call, option, show


@app.command(epilog="Example: gatenas search photos/ --max-params 500k --time 10m")
def search(
    data: shared.Data = None,
    trials: Annotated[int | None, option("--trials", "N", "How many architectures to train.")] = None,
    time: Annotated[str | None, option("--time", "T", "Time budget for the whole command, as in 10m.")] = None,
    max_params: shared.MaxParams = None,
    max_macs: shared.MaxMacs = None,
    max_latency_ms: shared.MaxLatency = None,
    max_size: shared.MaxSize = None,
    max_ram: shared.MaxRam = None,
    int8: shared.Int8 = False,
    latency_command: shared.LatencyCommand = None,
    early_exit: Annotated[
        bool,
        Option("--early-exit", help="Also try early-exit networks. MACs and latency limits then apply to the mean."),
    ] = False,
    scratch: Annotated[bool, Option("--scratch", help="Use no pretrained weights.")] = False,
    survey: Annotated[
        bool, Option("--survey", help="Run an ablation of attention, groups, structure and modules. Makes no model.")
    ] = False,
    sampler: Annotated[
        str | None, option("--sampler", "NAME", "Optuna's sampler: tpe (default), random, grid, gp or nsga2.")
    ] = None,
    metric: shared.Metric = None,
    backend: shared.Backend = None,
    address: shared.Address = None,
    gpus: shared.Gpus = None,
    out: shared.Out = None,
    config: shared.Config = None,
    overrides: shared.Set = None,
    seed: shared.Seed = None,
    device: shared.Device = None,
    eager: shared.Eager = False,
    plugin: shared.Plugin = None,
    as_json: shared.Json = False,
) -> None:
    """Find, train and export the best network within your limits.

    Run the same command again to resume, or with a larger --time or --trials to extend the search.
    """
    show(call("run_search", locals()), as_json)
