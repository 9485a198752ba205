"""The form in which a command gives its result: text, JSON, Markdown or a page."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Protocol

import click

from dltoolkit.cli import output
from dltoolkit.cli.options import ending
from dltoolkit.common.files import replacing
from dltoolkit.common.result import Result


class Document(Protocol):
    """A result that has Markdown too."""

    def to_json(self) -> str: ...

    def to_markdown(self) -> str: ...

    def to_text(self, *, width: int) -> str: ...


def option(*forms: str, default: str = "by the ending of FILE, else text") -> Callable[..., Any]:
    return click.option(
        "--format",
        "form",
        type=click.Choice(forms),
        metavar="|".join(forms),
        help=f"Default: {default}.",
    )


def choose(
    form: str | None, file: Path | None, html: Path | None
) -> tuple[str, Path | None, Path | None]:
    """The form, its file and the page's file. `-o report.html` alone means `--html report.html`."""
    if not (html or form) and ending(file) == "html":
        html, file = file, None
    return form or {"json": "json", "md": "markdown"}.get(ending(file), "text"), file, html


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
