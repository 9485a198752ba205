"""The `diff` command."""

import contextlib
import math
import sys
from pathlib import Path
from typing import Any

import click

import dltoolkit
from dltoolkit.cli import forms, options, output
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import open_run, protect

FAILED_GATE = 1


def _percentage(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise click.BadParameter(f"{text!r} is not a percentage of 0 or more, such as 5.")
    return number


@click.command()
@click.argument("before", metavar="BEFORE", help=options.PATH_HELP)
@click.argument("after", metavar="AFTER", help="Likewise.")
@click.option(
    "--fail-over",
    type=_percentage,
    metavar="PERCENT",
    help="Exit with 1 if the step grew by more than this, and by more than the noise.",
)
@forms.option("text", "json", "markdown")
@options.file
@options.html
@options.redact
@click.option("--before-run", metavar="ID", help="One run of the store BEFORE.")
@click.option("--after-run", metavar="ID", help="One run of the store AFTER.")
@options.strict
@options.trace_processor
@limited
def diff(
    before: str,
    after: str,
    fail_over: float | None,
    form: str | None,
    file: Path | None,
    html: Path | None,
    redact: bool,
    before_run: str | None,
    after_run: str | None,
    **opening: Any,
) -> None:
    """Compare two runs: what changed, by how much, and why."""
    form, file, html = forms.choose(form, file, html)
    for given in (before, after):
        protect(given, file)
        protect(given, html)
    with (
        open_run(before, run=before_run, **opening) as old,
        open_run(after, run=after_run, **opening) as new,
    ):
        comparison = dltoolkit.diff(old, new, redact=redact)
    if html:
        forms.write_page(comparison.to_html(), html)
    failed = fail_over is not None and comparison.slower_by_over(fail_over)
    # A reader that leaves early, as `head` does, must not turn a failed gate into success.
    with contextlib.suppress(SystemExit), output.destination(file) as out:
        forms.write(comparison, form, out)
    output.warn(comparison.warnings)
    grew = f"The step grew by {comparison.change_share:.1%}"
    if failed:
        output.complain(f"{grew}, over the limit of {fail_over:g}%.", "failed")
        sys.exit(FAILED_GATE)
    if fail_over is not None and comparison.change_share * 100 > fail_over:
        output.warn([f"{grew}, but the steps are too uneven to be sure, so the gate passes."])
