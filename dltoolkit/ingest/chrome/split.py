"""Cut the event array into parts while it is read, and convert the parts on all cores.

A cut is only a guess at an event boundary. The proof is that the text since the last proven
cut parses as whole array items: a false cut leaves a string or a bracket open. A part that
fails, or that follows one left open, goes through the scanner and is converted again.
"""

import enum
import importlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from dltoolkit.db.threads import helpers
from dltoolkit.ingest.chrome.convert import InvalidPartError, Part, convert, convert_valid
from dltoolkit.ingest.chrome.scan import MAX_HELD_BYTES, Scanner
from dltoolkit.ingest.chrome.syntax import CUT
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage

PART_BYTES = 16 << 20
BLOCK_BYTES = 256 << 10
_NEEDED_NEXT = ("numpy.ma", "pyarrow.compute", "pyarrow.parquet")


class _End(enum.Enum):
    COMMA = enum.auto()  # A guessed cut. The comma is left out of the spool.
    ANYWHERE = enum.auto()  # No cut was found in twice the usual size.
    FILE = enum.auto()


@dataclass(frozen=True)
class _Spool:
    """Some of the file's text, between brackets."""

    path: Path
    end: _End


def convert_parts(source: Source, block: bytes, scanner: Scanner, stage: Stage) -> list[Part]:
    """The events as Parquet parts in file order. `block` is the first of their text."""
    parts: list[Future[Part]] = []
    waiting: deque[tuple[_Spool, Future[Part] | None]] = deque()
    ahead = stage.resources.threads + 1
    # A conversion that fails is wasted, and its cause tends to recur: none is tried while parts
    # have faults, or once two have failed without any.
    troubled, surprises = False, 0
    with helpers(stage.resources.threads, stage.resources.threads) as pool:
        for number, newest in enumerate(_spool(source, block, stage)):
            hopeful = newest.end is _End.COMMA and not troubled and surprises < 2
            attempt = pool.submit(convert, stage.db, number, newest.path) if hopeful else None
            waiting.append((newest, attempt))
            while len(waiting) > (0 if newest.end is _End.FILE else ahead):
                spool, attempt = waiting.popleft()
                if attempt and _succeeded(attempt) and scanner.is_between_events:
                    scanner.skip(spool.path.stat().st_size - len(b"[]") + len(b","))
                    spool.path.unlink()
                    parts.append(attempt)
                    continue
                troubled = _rewrite(spool, scanner, stage)
                surprises += bool(attempt) and not troubled
                parts.append(pool.submit(convert_valid, stage.db, spool.path))
                if len(parts) > ahead:
                    parts[-ahead - 1].result()  # Keeps spools from piling up on the disk.
        _use_the_wait()
    done = [part.result() for part in parts]
    for part in done:
        scanner.ledger.misshapen(part.not_objects, part.repeated_keys)
    return done


def _use_the_wait() -> None:
    """NumPy and Arrow load while DuckDB parses, which needs neither them nor the GIL."""
    for module in _NEEDED_NEXT:
        importlib.import_module(module)


def _succeeded(attempt: Future[Part]) -> bool:
    _use_the_wait()
    try:
        attempt.result()
    except InvalidPartError:
        return False
    return True


def _rewrite(spool: _Spool, scanner: Scanner, stage: Stage) -> bool:
    """Leave only whole, valid events in the spool, and tell whether it had faults."""
    with spool.path.open("rb") as file:
        file.seek(1)
        text = file.read(spool.path.stat().st_size - len(b"[]"))
    faults = scanner.ledger.faults
    text += b"," if spool.end is _End.COMMA else b""
    spool.path.write_bytes(scanner.feed(text, last=spool.end is _End.FILE))
    if scanner.overflows:
        what = "trailing text" if scanner.ending.closed else "an event"
        raise stage.refusal(f"has {what} of over {MAX_HELD_BYTES >> 20} MB, the most that is read.")
    return scanner.ledger.faults > faults


def _spool(source: Source, block: bytes, stage: Stage) -> Iterator[_Spool]:
    end = _End.COMMA
    while end is not _End.FILE:
        path = stage.scratch_file(".json")
        with path.open("wb") as part:
            part.write(b"[")
            while not (cut := CUT.search(block, max(0, PART_BYTES - part.tell()))):
                part.write(block)
                block = source.read(BLOCK_BYTES)
                if not block or part.tell() > 2 * PART_BYTES:
                    end = _End.ANYWHERE if block else _End.FILE
                    break
            else:
                part.write(block[: cut.end() - 1])
                block, end = block[cut.end() :], _End.COMMA
            part.write(b"]")
        if end is _End.FILE and (block := _take_tail(path)):
            end = _End.COMMA
        yield _Spool(path, end)


def _take_tail(path: Path) -> bytes:
    """Cut a long last part near its end, so that little of a healthy file needs the scanner."""
    if (size := path.stat().st_size) < PART_BYTES // 8 + 2 * BLOCK_BYTES:
        return b""
    with path.open("r+b") as part:
        start = part.seek(size - BLOCK_BYTES)
        if not (cut := CUT.search(tail := part.read(BLOCK_BYTES - len(b"]")))):
            return b""
        part.seek(start + cut.end() - 1)
        part.write(b"]")
        part.truncate()
    return tail[cut.end() :]
