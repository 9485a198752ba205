"""The `whatif` command."""

from pathlib import Path
from typing import Any

import click

from dltoolkit.cli import forms, options, output
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import open_run, protect
from dltoolkit.common.errors import QueryError


@click.command()
@options.path
@click.option(
    "--speed-up",
    multiple=True,
    metavar="WORK=FACTOR",
    help="Make it this many times as fast: 'aten::mm=2'.",
)
@click.option("--remove", multiple=True, metavar="WORK", help="Leave it out.")
@click.option("--fuse", multiple=True, metavar="WORK", help="Fuse its light operators.")
@click.option("--hide-input", is_flag=True, help="Batches are always ready.")
@click.option("--no-launch-overhead", is_flag=True, help="Work is issued in bulk, as by a graph.")
@click.option("--no-syncs", is_flag=True, help="No sync or copy blocks the host.")
@click.option("--even-ranks", is_flag=True, help="No rank has more to do than the median one.")
@click.option(
    "--network", type=float, metavar="FACTOR", help="Transfers are this many times as fast."
)
@click.option("--gpu", metavar="MODEL", help="Move to this GPU, such as h100.")
@click.option("--fix", multiple=True, metavar="RULE", help="Apply this rule's fixes.")
@forms.option("text", "json")
@options.file
@options.opening
@limited
def whatif(
    path: str,
    speed_up: tuple[str, ...],
    remove: tuple[str, ...],
    fuse: tuple[str, ...],
    hide_input: bool,
    no_launch_overhead: bool,
    no_syncs: bool,
    even_ranks: bool,
    network: float | None,
    gpu: str | None,
    fix: tuple[str, ...],
    form: str | None,
    file: Path | None,
    **opening: Any,
) -> None:
    """Predict the step after some changes, which combine.

    WORK is the name of an operator, kernel, annotation, module, function or file, or FILE:LINE,
    with * and ? as wildcards. Or it is `where` and an SQL predicate on `ops` and `device_events`.
    """
    protect(path, file)
    factors = dict(map(_with_factor, speed_up))
    with output.destination(file) as out, open_run(path, **opening) as opened:
        prediction = opened.whatif(
            speed_up=factors,
            remove=remove,
            fuse=fuse,
            hide_input=hide_input,
            no_launch_overhead=no_launch_overhead,
            no_syncs=no_syncs,
            even_ranks=even_ranks,
            network=network,
            gpu=gpu,
            fix=fix,
        )
        forms.write_plain(prediction, form, file, out)
    output.warn(prediction.warnings)


def _with_factor(text: str) -> tuple[str, float]:
    work, _, factor = text.rpartition("=")
    try:
        return work.strip(), float(factor.strip().removesuffix("x") if work else "")
    except ValueError:
        raise QueryError(f"--speed-up {text!r} lacks a factor, as in 'aten::mm=2'.") from None
