"""The `calibrate` command."""

import click

from dltoolkit.cli import options
from dltoolkit.common.resources import allowed_cores


@click.command()
@click.option(
    "--threads",
    type=options.COUNT,
    metavar="N",
    help="Threads that the traced program used. Default: all allowed.",
)
def calibrate(threads: int | None) -> None:
    """Measure this machine's CPU, and print it as a file for DLTOOLKIT_DEVICES."""
    import msgspec

    from dltoolkit.models.hardware import calibration

    fields = msgspec.to_builtins(calibration.calibrate(threads or allowed_cores()))
    print(f"[{fields.pop('model')}]")
    for key, value in fields.items():
        print(f"{key} = {value}")
