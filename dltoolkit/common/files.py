"""Output files that appear only once they are complete."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from dltoolkit.common.errors import StoreError, reason

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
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
