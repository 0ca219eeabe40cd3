"""`gatenas import`."""

from typing import Annotated

from typer import Argument

from gatenas.cli.options import DATA_HELP, Config, Device, Eager, Json, Metric, Out, Set, app, call, option, show

Text = str | None


@app.command("import", epilog="Example: gatenas import best.pth --arch timm:resnet18 --data photos/ --size 224")
def import_model(
    checkpoint: Annotated[str, Argument(metavar="CHECKPOINT", help="A state dict, from torch.save or safetensors.")],
    arch: Annotated[str, option("--arch", "LIBRARY:NAME", "The network, as timm:NAME or torchvision:NAME.")],
    data: Annotated[str, option("--data", "DATA", DATA_HELP)],
    classes: Annotated[Text, option("--classes", "A,B|FILE", "Class names in output order. Default: sorted.")] = None,
    size: Annotated[
        Text, option("--size", "N|HxW", "Input size. Default: the library's, with its centre crop.")
    ] = None,
    resize: Annotated[int | None, option("--resize", "N", "Scale the shorter side to this, then crop --size.")] = None,
    interpolation: Annotated[Text, option("--interpolation", "NAME", "bilinear or bicubic.")] = None,
    mean: Annotated[
        Text, option("--mean", "R,G,B", "Normalisation mean, for pixels in 0..1. Default: the library's.")
    ] = None,
    std: Annotated[Text, option("--std", "R,G,B", "Normalisation std. Default: the library's.")] = None,
    metric: Metric = None,
    out: Out = None,
    config: Config = None,
    overrides: Set = None,
    device: Device = None,
    eager: Eager = False,
    as_json: Json = False,
) -> None:
    """Import a timm or torchvision checkpoint as a model."""
    show(call("import_model", locals()), as_json)
