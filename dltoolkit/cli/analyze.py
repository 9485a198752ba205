"""The `analyze` command."""

from pathlib import Path
from typing import Annotated

import typer

from dltoolkit.cli import forms, output
from dltoolkit.cli.options import (
    Engine,
    Html,
    Output,
    Redact,
    RunId,
    Sides,
    Strict,
    TracePath,
    open_run,
    protect,
)
from dltoolkit.errors import StoreError


def analyze(
    path: TracePath,
    form: forms.Format = None,
    file: Output = None,
    html: Html = None,
    source_root: Annotated[
        Path | None,
        typer.Option(
            "--source-root", metavar="DIR", help="The page may show Python files from here."
        ),
    ] = None,
    redact: Redact = False,
    run: RunId = None,
    sides: Sides = None,
    strict: Strict = False,
    engine: Engine = None,
) -> None:
    """Give the verdict and the findings; of a store of several runs, the fleet report."""
    from dltoolkit.report import text

    form, file, html = forms.choose(form, file, html)
    protect(path, file)
    protect(path, html)
    with output.destination(file) as out, open_run(path, run, sides, strict, engine) as opened:
        if len(opened.run_ids) != 1:
            if redact or source_root:
                raise StoreError(f"{path}: --redact and --source-root need one run. Add --run.")
            fleet = opened.fleet()
            if html:
                forms.write_page(fleet.to_html(), html)
            forms.write(fleet, form, out)
            return
        report = opened.analyze(redact=redact)
        if html:
            opened.to_html(html, source_root=source_root, redact=redact)
        if form is forms.Form.TEXT:
            print(text.render(report, output.width(out), output.wants_colour(out)), file=out)
        else:
            forms.write(report, form, out)
    output.warn(report.warnings)
