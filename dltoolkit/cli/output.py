"""Where a command's results and messages go."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from dltoolkit.common.terminal import MAX_WIDTH
from dltoolkit.common.wording import printable


def complain(message: str, kind: str = "error") -> None:
    text = "\n".join(map(printable, message.expandtabs(2).split("\n")))
    try:
        print(f"{kind}: {text}", file=sys.stderr)
    except BrokenPipeError:  # As after `2>&1 | head`. The exit code stays what it would have been.
        discard(sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        complain(printable(warning), "warning")


def width(file: IO[str]) -> int:
    if not file.isatty():
        return MAX_WIDTH
    return max(40, min(shutil.get_terminal_size((MAX_WIDTH, 24)).columns, MAX_WIDTH))


def wants_colour(file: IO[str]) -> bool:
    return file.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"


@contextlib.contextmanager
def destination(path: Path | None, form: str = "text") -> Iterator[IO[Any]]:
    """That file, if it may be written in this form; or standard output."""
    with contextlib.ExitStack() as stack:
        file: IO[Any] = sys.stdout
        if path is not None:
            from dltoolkit.report import outputs

            file = stack.enter_context(outputs.writing(path, form))
        try:
            yield file
            file.flush()
        except BrokenPipeError:  # The reader has seen enough, as `head` does.
            discard(file)
            raise SystemExit(0) from None


def discard(stream: IO[str]) -> None:
    """After a failed write, or the interpreter would flush again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str) -> None:
    with destination(None) as out:
        print(text, file=out)


def print_pairs(pairs: dict[str, str]) -> None:
    widest = max(map(len, pairs), default=0)
    say("\n".join(f"{key:<{widest}}  {meaning}" for key, meaning in pairs.items()))
