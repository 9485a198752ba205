"""Checksums of files. CRC-32 finds every flipped bit, and costs little beside reading the file.

A run's manifest lists the checksums of its tables. A file that stands alone is *sealed*: it carries
its own checksum, written over `BLANK`, so that one rename replaces both.
"""

import json
from pathlib import Path
from typing import Any

from isal import isal_zlib

_MARK = b"dltoolkit-crc32:"
_DIGITS = 8
_BLOCK_BYTES = 1 << 20

BLANK = _MARK.decode() + "0" * _DIGITS


def of_file(path: Path) -> str:
    total = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            total = isal_zlib.crc32(block, total)
    return f"{total:08x}"


def seal(data: bytes) -> bytes:
    """The data, with their checksum in place of the last `BLANK`."""
    at = data.rindex(_MARK) + len(_MARK)
    return data[:at] + _around(data, at) + data[at + _DIGITS :]


def is_sealed(data: bytes) -> bool:
    return _MARK in data


def is_broken(data: bytes) -> bool:
    """Files of format 1 have no seal, and so none that is broken."""
    at = data.rfind(_MARK) + len(_MARK)
    return at >= len(_MARK) and data[at : at + _DIGITS] != _around(data, at)


def _around(data: bytes, at: int) -> bytes:
    view = memoryview(data)
    return b"%08x" % isal_zlib.crc32(view[at + _DIGITS :], isal_zlib.crc32(view[:at]))


def to_json(values: dict[str, Any], indent: int | None = None) -> bytes:
    """Python's encoder and parser are used, since a path may not be UTF-8."""
    return seal(json.dumps(values | {"checksum": BLANK}, indent=indent).encode())


def from_json(data: bytes) -> dict[str, Any]:
    """Raises `ValueError` if the text is damaged."""
    if is_broken(data):
        raise ValueError("its checksum is wrong")
    if not isinstance(values := json.loads(data), dict):
        raise ValueError("it is no JSON object")
    values.pop("checksum", None)
    return values
