"""The `calibrate` command."""

from typing import Annotated

import typer

from dltoolkit.common.resources import allowed_cores


def calibrate(
    threads: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Threads that the traced program used. Default: all allowed."
        ),
    ] = None,
) -> None:
    """Measure this machine's CPU, and print it as a file for DLTOOLKIT_DEVICES."""
    import msgspec

    from dltoolkit.models.hardware import calibration

    fields = msgspec.to_builtins(calibration.calibrate(threads or allowed_cores()))
    print(f"[{fields.pop('model')}]")
    for key, value in fields.items():
        print(f"{key} = {value}")
