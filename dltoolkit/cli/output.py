"""Where a command's results and messages go."""

import contextlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from dltoolkit.errors import StoreError, reason
from dltoolkit.wording import printable

MAX_WIDTH = 100


def complain(message: str, kind: str = "error") -> None:
    print(
        f"{kind}: " + "\n".join(map(printable, message.expandtabs(2).split("\n"))), file=sys.stderr
    )


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        complain(printable(warning), "warning")


def width() -> int:
    return max(40, min(shutil.get_terminal_size((MAX_WIDTH, 24)).columns, MAX_WIDTH))


def wants_colour(file: IO[str]) -> bool:
    return file.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"


@contextlib.contextmanager
def destination(path: Path | None, binary: bool = False) -> Iterator[IO[Any]]:
    """Standard output, or a file that appears only once it is complete."""
    if path is None:
        yield sys.stdout
        sys.stdout.flush()
        return
    mode, text = ("wb", {}) if binary else ("w", {"encoding": "utf-8", "errors": "replace"})
    try:
        special = path.exists() and not path.is_file()  # Such as /dev/null, or a folder.
        target = path if special else path.resolve()
        partial = path if special else target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with open(partial, mode, **text) as file:  # type: ignore[call-overload]
                yield file
            if not special:
                partial.replace(target)
        finally:
            if not special:
                partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StoreError(f"{path}: cannot be written: {reason(error)}.") from error
