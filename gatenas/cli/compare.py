"""`gatenas compare`."""

import sys
from typing import Annotated

from typer import Argument

from gatenas.cli import options as shared
from gatenas.cli.options import DATA_HELP, app, call, option, show
from gatenas.errors import GatenasError
from gatenas.text import printable


@app.command(epilog="Example: gatenas compare cifar10 --arch resnet32 --arch dams-a4 --seeds 3 --format markdown")
def compare(
    data: Annotated[
        str | None,
        Argument(
            metavar="DATA|RUN", help=f"{DATA_HELP} Or a search's folder, to compare its winner with its baseline."
        ),
    ] = None,
    arch: Annotated[
        list[str] | None,
        option("--arch", "PRESET|FILE", "A network to compare. Repeat it; the first is the reference."),
    ] = None,
    vary: Annotated[
        str | None, option("--vary", "KEY=A,B", "Compare one setting's values, as in recipe.lr=0.01,0.1.")
    ] = None,
    seeds: Annotated[int | None, option("--seeds", "N", "Runs of each network. Default: 3, or 1 for a RUN.")] = None,
    table: Annotated[str, option("--format", "NAME", "table (default), csv, markdown or latex.")] = "table",
    moved: shared.OwnData = None,
    epochs: shared.Epochs = None,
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
    """Compare networks or settings, with confidence intervals."""
    if table not in ("table", "csv", "markdown", "latex"):
        raise GatenasError(f"--format {table}: choose table, csv, markdown or latex.")
    given = dict(locals())
    if given.pop("moved"):
        given |= {"run": data, "data": moved}
    result = call("compare", given)
    if as_json or table == "table":
        show(result, as_json)
    else:
        from gatenas.reports.layouts.comparison import comparison_table

        print(comparison_table(result.to_dict(), raw=table == "csv").text(table), end="")
        print(printable("\n".join(arm["words"] for arm in result["arms"][1:])), file=sys.stderr)
