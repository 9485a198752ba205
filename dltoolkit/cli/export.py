"""The `export` command."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from dltoolkit.cli import options, output
from dltoolkit.cli.limits import limited
from dltoolkit.cli.options import open_run
from dltoolkit.common.errors import QueryError

MAX_STEPS = 1_000_000


@limited
@options.opening
def export(
    path: options.Input,
    file: Annotated[Path, options.output_to("FILE", "A .pftrace file.")],
    steps: Annotated[
        str | None, typer.Option(metavar="LIST", help="Only these, such as 5,7-9.")
    ] = None,
    redact: options.Redact = False,
    **opening: Any,
) -> None:
    """Write one timeline of all ranks for the Perfetto viewer, with the findings marked."""
    numbers = None if steps is None else _step_numbers(steps)
    with open_run(path, **opening) as opened:
        opened.export(file, steps=numbers, redact=redact)
        output.warn(opened.warnings)


def _step_numbers(text: str) -> set[int]:
    numbers: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[MAX_STEPS:]:
            raise QueryError(f"--steps takes numbers and ranges, such as 5,7-9, not {part!r}.")
        numbers.update(span)
    return numbers
