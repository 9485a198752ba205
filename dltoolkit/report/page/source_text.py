"""The text of the user's files: what a recording saved, and what lies under `--source-root`.

A path in a trace is never opened as it stands, since whoever wrote the trace chose it.
"""

import contextlib
import json
import re
import tokenize
from pathlib import Path

from dltoolkit.common import secrets
from dltoolkit.store.catalog import Catalog

MAX_BYTES = 2_000_000
MAX_CHARACTERS = 200

Lines = dict[int, str]


def _shown(line: str) -> str:
    return secrets.mask(line)[:MAX_CHARACTERS].rstrip()


def recorded(catalog: Catalog) -> dict[str, Lines]:
    files: dict[str, Lines] = {}
    select = "SELECT DISTINCT metadata -> '$.recording.lines' AS lines FROM traces"
    for row in catalog.rows(select):
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # Not of our making.
            for file, lines in json.loads(row["lines"]).items():
                texts = {int(n): _shown(text) for n, text in lines.items()}
                files.setdefault(file, {}).update(texts)
    return files


def under(root: Path, file: str) -> Lines:
    """The Python file below `root` that has the longest ending of `file`. The project may have
    been in another folder when it was recorded."""
    root = root.resolve()
    parts = [part for part in re.split(r"[/\\]", file) if part not in ("", ".")]
    if ".." in parts:
        return {}
    for first in range(len(parts)):
        with contextlib.suppress(OSError, ValueError, RuntimeError, SyntaxError):
            path = root.joinpath(*parts[first:]).resolve()
            hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
            if hidden or path.suffix != ".py" or not path.is_file():
                continue
            if path.stat().st_size <= MAX_BYTES:
                with tokenize.open(path) as text:
                    return {n: _shown(line) for n, line in enumerate(text, 1)}
    return {}
