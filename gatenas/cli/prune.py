"""`gatenas prune`."""

from typing import Annotated

from typer import Option

from gatenas.cli import options as shared
from gatenas.cli.options import app, call, option, show


@app.command(epilog="Example: gatenas prune results/photos --max-latency-ms 2 --time 3m")
def prune(
    model: shared.Model,
    alpha: Annotated[
        float | None, option("--alpha", "A", "Remove what scores under A. Importance scores run from 0 to 1.")
    ] = None,
    keep: Annotated[
        int | None, option("--keep", "K", "Of a network of parallel modules, keep the K strongest.")
    ] = None,
    max_drop: Annotated[
        float | None, option("--max-drop", "POINTS", "Prune until validation accuracy would drop by more than this.")
    ] = None,
    max_params: shared.MaxParams = None,
    max_macs: shared.MaxMacs = None,
    max_latency_ms: shared.MaxLatency = None,
    max_size: shared.MaxSize = None,
    max_ram: shared.MaxRam = None,
    int8: shared.Int8 = False,
    latency_command: shared.LatencyCommand = None,
    time: Annotated[
        str | None, option("--time", "T", "Time budget, as in 3m. Fine-tuning gets what pruning leaves.")
    ] = None,
    inside: Annotated[
        bool, Option("--inside", help="With several modules, also prune units and channels inside them.")
    ] = False,
    early_exit: Annotated[
        bool, Option("--early-exit", help="Skip the later modules once a prediction is confident.")
    ] = False,
    retrain: Annotated[
        bool, Option("--retrain", help="Train the pruned network from new weights, instead of distilling.")
    ] = False,
    data: shared.OwnData = None,
    out: shared.Out = None,
    device: shared.Device = None,
    eager: shared.Eager = False,
    plugin: shared.Plugin = None,
    as_json: shared.Json = False,
) -> None:
    """Make a smaller, faster copy of a model.

    It removes modules, residual units and channels, and then distils from the original, which is not changed.
    """
    show(call("prune", locals()), as_json)
