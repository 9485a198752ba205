"""The `whatif` command."""

from typing import Annotated, Any

import typer

from dltoolkit.cli import forms, options, output
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import open_run
from dltoolkit.common.errors import QueryError


@limited
@options.opening
def whatif(
    path: options.Input,
    speed_up: Annotated[
        list[str] | None,
        typer.Option(metavar="WORK=FACTOR", help="Make it this many times as fast: 'aten::mm=2'."),
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="WORK", help="Leave it out.")] = None,
    fuse: Annotated[
        list[str] | None, typer.Option(metavar="WORK", help="Fuse its light operators.")
    ] = None,
    hide_input: Annotated[
        bool, typer.Option("--hide-input", help="Batches are always ready.")
    ] = False,
    no_launch_overhead: Annotated[
        bool, typer.Option("--no-launch-overhead", help="Work is issued in bulk, as by a graph.")
    ] = False,
    no_syncs: Annotated[
        bool, typer.Option("--no-syncs", help="No sync or copy blocks the host.")
    ] = False,
    even_ranks: Annotated[
        bool, typer.Option("--even-ranks", help="No rank has more to do than the median one.")
    ] = False,
    network: Annotated[
        float | None, typer.Option(metavar="FACTOR", help="Transfers are this many times as fast.")
    ] = None,
    gpu: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Move to this GPU, such as h100.")
    ] = None,
    fix: Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="Apply this rule's fixes.")
    ] = None,
    scale_batch: Annotated[
        float | None,
        typer.Option(metavar="FACTOR", help="Will this many times the batch fit into memory?"),
    ] = None,
    form: forms.OfPlain = None,
    file: options.File = None,
    **opening: Any,
) -> None:
    """Predict the step after some changes, which combine.

    WORK is the name of an operator, kernel, annotation, module, function or file, or FILE:LINE,
    with * and ? as wildcards. Or it is `where` and an SQL predicate on `ops` and `device_events`.
    """
    factors = dict(map(_with_factor, speed_up or ()))
    form = forms.plain(form, file)
    with output.destination(file, form) as out, open_run(path, **opening) as opened:
        prediction = opened.whatif(
            speed_up=factors,
            remove=remove or (),
            fuse=fuse or (),
            hide_input=hide_input,
            no_launch_overhead=no_launch_overhead,
            no_syncs=no_syncs,
            even_ranks=even_ranks,
            network=network,
            gpu=gpu,
            fix=fix or (),
            scale_batch=scale_batch,
        )
        forms.write(prediction, form, out)
    output.warn(prediction.warnings)


def _with_factor(text: str) -> tuple[str, float]:
    work, _, factor = text.rpartition("=")
    try:
        return work.strip(), float(factor.strip().removesuffix("x") if work else "")
    except ValueError:
        raise QueryError(f"--speed-up {text!r} lacks a factor, as in 'aten::mm=2'.") from None
