"""The form in which a command gives its result: text, JSON, Markdown or a page."""

from pathlib import Path
from typing import IO, Annotated, Any, Literal, Protocol

import typer

from dltoolkit.cli import output
from dltoolkit.cli.options import ending
from dltoolkit.common.files import replacing
from dltoolkit.common.result import Result


class Document(Protocol):
    """A result that has Markdown too."""

    def to_json(self) -> str: ...

    def to_markdown(self) -> str: ...

    def to_text(self, *, width: int) -> str: ...


def option(forms: str, default: str = "by the ending of FILE, else text") -> Any:
    return typer.Option("--format", metavar=forms, help=f"Default: {default}.")


DocumentForm = Literal["text", "json", "markdown"]
OfDocument = Annotated[DocumentForm | None, option("text|json|markdown")]
OfPlain = Annotated[Literal["text", "json"] | None, option("text|json")]


def choose(
    form: DocumentForm | None, file: Path | None, html: Path | None
) -> tuple[DocumentForm, Path | None, Path | None]:
    """The form, its file and the page's file. `-o report.html` alone means `--html report.html`."""
    if not (html or form) and ending(file) == "html":
        html, file = file, None
    by_ending: dict[str, DocumentForm] = {"json": "json", "md": "markdown"}
    return form or by_ending.get(ending(file), "text"), file, html


def write(result: Document, form: str, out: IO[str]) -> None:
    if form == "text":
        print(result.to_text(width=output.width(out)), file=out)
    else:
        print(result.to_json() if form == "json" else result.to_markdown(), file=out)


def write_plain(result: Result, form: str | None, file: Path | None, out: IO[str]) -> None:
    as_json = (form or ending(file)) == "json"
    print(result.to_json() if as_json else result.to_text(width=output.width(out)), file=out)


def write_page(page: str, path: Path) -> None:
    with replacing(path) as file:
        file.write(page)
