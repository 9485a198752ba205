"""The form in which a command gives its result: text, JSON, Markdown or a page."""

from pathlib import Path
from typing import IO, Annotated, Any, Literal

import typer

from dltoolkit.cli import output
from dltoolkit.cli.options import ending
from dltoolkit.common.errors import StoreError
from dltoolkit.common.files import is_stream


def option(forms: str, default: str = "by the ending of FILE, else text") -> Any:
    return typer.Option("--format", metavar=forms, help=f"Default: {default}.")


DocumentForm = Literal["text", "json", "markdown"]
OfDocument = Annotated[DocumentForm | None, option("text|json|markdown")]
PlainForm = Literal["text", "json"]
OfPlain = Annotated[PlainForm | None, option("text|json")]
_BY_ENDING: dict[str, DocumentForm] = {"json": "json", "md": "markdown", "markdown": "markdown"}


def choose(
    form: DocumentForm | None, file: Path | None, html: Path | None
) -> tuple[DocumentForm, Path | None, Path | None]:
    """The form, its file and the page's file. `-o report.html` alone means `--html report.html`."""
    from dltoolkit.report import outputs

    if not (html or form) and ending(file) in ("html", "htm"):
        html, file = file, None
    form = form or _BY_ENDING.get(ending(file), "text")
    for path, its_form in ((file, form), (html, "html")):
        if path:  # Before the analysis, and before the other one is written.
            outputs.check(path, form=its_form)
    if file and html and file.resolve() == html.resolve() and not is_stream(file):
        raise StoreError(f"{file}: is named for both outputs. Give each its own name.")
    return form, file, html


def plain(form: PlainForm | None, file: Path | None) -> PlainForm:
    return form or ("json" if ending(file) == "json" else "text")


def write(result: Any, form: DocumentForm, out: IO[str]) -> None:
    if form == "text":
        print(result.to_text(width=output.width(out)), file=out)
    else:
        print(result.to_json() if form == "json" else result.to_markdown(), file=out)


def write_page(page: str, path: Path) -> None:
    with output.destination(path, "html") as file:
        file.write(page)
