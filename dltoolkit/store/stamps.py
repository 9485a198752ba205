"""Stamps say which code made something, so that it is made again when that code changes.

A stamp is a digest of the content of source files. Two installations of one version therefore
agree, and whoever changes a reader, a query or a rule has nothing to declare.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from dltoolkit.common import plugins
from dltoolkit.store import library

_PACKAGE = str(Path(__file__).parents[1])

# Whatever else is in `ingest/` counts as a reader, so that a new format needs no entry here.
_LINKER = ("ingest/dialects", "ingest/link", "ingest/enrich")
_BENEATH = (
    "store/schema",
    "store/notes.py",
    "models",
    "db",
    "common/places.py",
    "common/secrets.py",
)
_JUDGES = ("analyses", "diagnosis", "batch/summary.py", "store", "common")


@cache
def reader() -> str:
    """Of the code that turns a file into events."""
    return _digest(_files("ingest", "common/protos.py", without=_LINKER))


@cache
def tables() -> str:
    """Of all the code that a run's stored tables depend on."""
    return _digest(_files(*_LINKER, *_BENEATH), reader())


def findings() -> str:
    """Of all the code that a report depends on, with the user's plug-ins."""
    return _own_findings() + plugins.current().stamp


@cache
def _own_findings() -> str:
    return _digest([*_files(*_JUDGES, without=_BENEATH), *library.paths().values()], tables())


def _files(*names: str, without: tuple[str, ...] = ()) -> Iterator[str]:
    """The source and data files of these modules and packages, in a fixed order."""
    for name in names:
        path = f"{_PACKAGE}/{name}"
        if name in without or "/." in name or name.endswith("__pycache__"):
            continue
        if name.endswith((".py", ".tsv", ".txt")):
            yield path
        elif os.path.isdir(path):
            yield from _files(*(f"{name}/{n}" for n in sorted(os.listdir(path))), without=without)


def _digest(paths: Iterable[str | Path], start: str = "") -> str:
    digest = hashlib.sha256(start.encode())
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            digest.update(file.read().replace(b"\r", b""))  # Git may add those on Windows.
    return digest.hexdigest()[:16]
