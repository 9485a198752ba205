"""Read a recording's notes, and check that each file is the one that they describe."""

import hashlib
import os
import re
from pathlib import Path
from typing import TypeVar

import msgspec

from dltoolkit.common.errors import TraceError, reason
from dltoolkit.ingest.source import PACKED_ENDING, open_source
from dltoolkit.store.notes import VERSION, File, Notes

T = TypeVar("T")

CHUNK_BYTES = 1 << 20
MAX_NOTES_BYTES = 1 << 24


class _Versioned(msgspec.Struct):
    dltoolkit_recording: int


def read_notes(path: Path) -> Notes:
    with open_source(path) as source:
        text = source.read(MAX_NOTES_BYTES)
    try:
        version = msgspec.json.decode(text, type=_Versioned).dltoolkit_recording
        if version != VERSION:
            raise TraceError(f"{path}: is of version {version}, and this release reads {VERSION}.")
        return msgspec.json.decode(text, type=Notes)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TraceError(f"{path}: is damaged: {reason(error)}.") from error


def read_beside(path: Path, kind: type[T]) -> T:
    """A file that was still being written after the notes, and so has no digest in them."""
    path = _as_kept(path)
    if not path.is_file():
        raise TraceError(f"{path}: it is missing.")
    with open_source(path) as source:
        text = source.read(MAX_NOTES_BYTES)
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TraceError(f"{path}: it is damaged: {reason(error)}.") from error


def content_digest(path: Path) -> str:
    """The same for a file that has since been renamed or compressed."""
    digest = hashlib.sha256()
    with open_source(path) as source:
        while chunk := source.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def locate(file: File, notes: Path) -> Path:
    """Where a file that the notes name is, provided that it is in their folder, and unchanged."""
    folder = Path(os.path.realpath(notes.parent))
    if "\0" in file.path:
        raise TraceError(f"a file that {notes} names: its name is impossible.")
    path = Path(os.path.realpath(folder / file.path))
    if path.is_relative_to(folder):
        path = Path(os.path.realpath(_as_kept(path)))
    if not path.is_relative_to(folder):
        raise TraceError(f"{file.path}: it lies outside the folder of {notes}.")
    if not os.path.isfile(path):
        raise TraceError(f"{folder / file.path}: it is missing.")
    if content_digest(path) != file.sha256:
        raise TraceError(f"{path}: it is damaged, or from another run.")
    return path


def unpacked_name(path: Path) -> str:
    return re.sub(f"{PACKED_ENDING}$", "", path.name)


def _as_kept(path: Path) -> Path:
    """The file, or what it has since been compressed to."""
    if os.path.isfile(path) or not os.path.isdir(path.parent):
        return path
    return next((p for p in sorted(path.parent.iterdir()) if unpacked_name(p) == path.name), path)
