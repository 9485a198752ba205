"""The `analyze` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dltoolkit.cli import forms, options, output
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import open_run
from dltoolkit.common.errors import StoreError


@limited
@options.opening
def analyze(
    path: options.Input,
    form: forms.OfDocument = None,
    file: options.File = None,
    html: options.Html = None,
    source_root: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The page may show Python files from here.")
    ] = None,
    redact: options.Redact = False,
    **opening: Any,
) -> None:
    """Give the verdict and the findings; of a store of several runs, the fleet report."""
    from dltoolkit.report import text

    form, file, html = forms.choose(form, file, html)
    with output.destination(file, form) as out, open_run(path, **opening) as opened:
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
        if form == "text":
            print(text.render(report, output.width(out), output.wants_colour(out)), file=out)
        else:
            forms.write(report, form, out)
    output.warn(report.warnings)
