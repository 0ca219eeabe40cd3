"""`gatenas doctor`."""

import typer

from gatenas.cli.options import Device, Eager, Json, app, call, show


@app.command(epilog="Example: gatenas doctor --device cuda")
def doctor(device: Device = None, eager: Eager = False, as_json: Json = False) -> None:
    """Check that training works on this machine.

    It prints versions and the device, checks each fast path against PyTorch, and exits with status 1 if one fails.
    """
    show(result := call("doctor", locals()), as_json)
    if not result["ok"]:
        raise typer.Exit(1)
