"""The `diff` command."""

import contextlib
import math
import sys
from typing import Annotated, Any

import typer

import dltoolkit
from dltoolkit.cli import forms, options, output
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import open_run

FAILED_GATE = 1


def _percentage(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise typer.BadParameter(f"{text!r} is not a percentage of 0 or more, such as 5.")
    return number


@limited
@options.comparing
def diff(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=options.PATH_HELP)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="Likewise.")],
    fail_over: Annotated[
        float | None,
        typer.Option(
            parser=_percentage,
            metavar="PERCENT",
            help="Exit with 1 if the step grew by more than this, or if that cannot be ruled out.",
        ),
    ] = None,
    form: forms.OfDocument = None,
    file: options.File = None,
    html: options.Html = None,
    redact: options.Redact = False,
    before_run: Annotated[
        str | None, typer.Option(metavar="ID", help="One run of the store BEFORE.")
    ] = None,
    after_run: Annotated[
        str | None, typer.Option(metavar="ID", help="One run of the store AFTER.")
    ] = None,
    **opening: Any,
) -> None:
    """Compare two runs: what changed, by how much, and why."""
    form, file, html = forms.choose(form, file, html)
    with (
        open_run(before, run=before_run, **opening) as old,
        open_run(after, run=after_run, **opening) as new,
    ):
        comparison = dltoolkit.diff(old, new, redact=redact)
    if html:
        forms.write_page(comparison.to_html(), html)
    # A reader that leaves early, as `head` does, must not turn a failed gate into success.
    with contextlib.suppress(SystemExit), output.destination(file, form) as out:
        forms.write(comparison, form, out)
    output.warn(comparison.warnings)
    if fail_over is not None and not (gate := comparison.gate(fail_over)).passed:
        output.complain(gate.message, "failed")
        sys.exit(FAILED_GATE)
