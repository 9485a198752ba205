"""The form in which a command gives its result: text, JSON, Markdown or a page."""

from enum import StrEnum
from pathlib import Path
from typing import IO, Annotated, Any, Protocol

import typer

from dltoolkit.cli import output
from dltoolkit.cli.options import ending
from dltoolkit.files import replacing
from dltoolkit.result import Result


class Form(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


class PlainForm(StrEnum):
    """For a result without Markdown."""

    TEXT = "text"
    JSON = "json"


class Document(Protocol):
    """A result that has Markdown too."""

    def to_json(self) -> str: ...

    def to_markdown(self) -> str: ...

    def to_text(self, *, width: int) -> str: ...


def _option(forms: type[StrEnum]) -> Any:
    meaning = "Default: by the ending of FILE, else text."
    return typer.Option("--format", metavar="|".join(forms), help=meaning)


Format = Annotated[Form | None, _option(Form)]
PlainFormat = Annotated[PlainForm | None, _option(PlainForm)]


def choose(
    form: Form | None, file: Path | None, html: Path | None
) -> tuple[Form, Path | None, Path | None]:
    """The form, its file and the page's file. `-o report.html` alone means `--html report.html`."""
    if not (html or form) and ending(file) == "html":
        html, file = file, None
    return form or {"json": Form.JSON, "md": Form.MARKDOWN}.get(ending(file), Form.TEXT), file, html


def write(result: Document, form: Form, out: IO[str]) -> None:
    if form is Form.TEXT:
        print(result.to_text(width=output.width(out)), file=out)
    else:
        print(result.to_json() if form is Form.JSON else result.to_markdown(), file=out)


def write_plain(result: Result, form: PlainForm | None, file: Path | None, out: IO[str]) -> None:
    as_json = form is PlainForm.JSON if form else ending(file) == "json"
    print(result.to_json() if as_json else result.to_text(width=output.width(out)), file=out)


def write_page(page: str, path: Path) -> None:
    with replacing(path) as file:
        file.write(page)
