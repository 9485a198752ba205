"""Cut the event array into parts while it is read, and convert the parts on all cores.

A cut is only a guess at an event boundary. The proof is that the text since the last proven
cut parses as whole array items: a false cut leaves a string or a bracket open. A part that
fails is joined to the next and parsed again.
"""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from dltoolkit.ingest.chrome.convert import USUAL_EVENT_BYTES, InvalidPartError, Part, convert
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage

PART_BYTES = 16 << 20
BLOCK_BYTES = 256 << 10
MAX_UNPARSED_BYTES = 128 << 20

_CUT = re.compile(rb'\}\s*,(?=\s*\{\s*"(?:ph|name|cat|pid|tid|ts|dur|args|id|bp)")')
_OPENING = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')


def convert_parts(source: Source, stage: Stage) -> tuple[list[Part], dict[str, Any]]:
    """The file's events as Parquet parts in file order, and its other top-level keys."""
    head, rest = _read_head(source, stage)
    parts: list[Part] = []
    running: deque[tuple[int, Path, Future[Part]]] = deque()
    unparsed = b""
    with ThreadPoolExecutor(stage.resources.threads) as pool:
        for newest, (last_spool, last) in enumerate(_spool(source, rest, stage)):
            if not last:
                job = pool.submit(convert, stage.db, newest, last_spool)
                running.append((newest, last_spool, job))
            while len(running) > (0 if last else stage.resources.threads + 1):
                number, spool, job = running.popleft()
                if job.exception() is None and not unparsed:
                    parts.append(job.result())
                else:
                    unparsed += spool.read_bytes()[1:-1] + b","
                    spool.write_bytes(b"[" + unparsed[:-1] + b"]")
                    try:
                        parts.append(convert(stage.db, number, spool, _largest(unparsed)))
                        unparsed = b""
                    except InvalidPartError:
                        if len(unparsed) > MAX_UNPARSED_BYTES:
                            raise stage.refusal("is not valid JSON.") from None
                spool.unlink()
    # What is left holds the last events and the closing keys: parse it under the file's head.
    text = head + unparsed + last_spool.read_bytes()[1:-1]
    try:
        if head.strip() == b"[":
            keys = {"traceEvents": msgspec.Raw(text)}
        else:
            keys = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        last_spool.write_bytes(keys.pop("traceEvents"))
        parts.append(convert(stage.db, newest, last_spool, _largest(text)))
        return parts, {key: msgspec.json.decode(value) for key, value in keys.items()}
    except (msgspec.DecodeError, UnicodeDecodeError, InvalidPartError):
        raise stage.refusal("is not valid JSON; it may be cut off.") from None


def _largest(text: bytes) -> int:
    return max(len(text), USUAL_EVENT_BYTES)


def _read_head(source: Source, stage: Stage) -> tuple[bytes, bytes]:
    """The text through the bracket that opens the events, and what was read past it."""
    data = b""
    while len(data) < MAX_UNPARSED_BYTES and (block := source.read(max(len(data), 1 << 16))):
        data += block
        for match in _OPENING.finditer(data):
            head = data[: match.end()]
            try:  # Only the top-level key is closed by exactly these brackets.
                closing = b"]" if head.strip() == b"[" else b"]}"
                msgspec.json.decode(head + closing, type=msgspec.Raw)
            except msgspec.DecodeError:
                continue
            return head, data[match.end() :]
    raise stage.foreign("is JSON, but not a trace: it has no `traceEvents` array.")


def _spool(source: Source, block: bytes, stage: Stage) -> Iterator[tuple[Path, bool]]:
    """Yield each part's file, and whether it is the last. Brackets replace the commas."""
    while True:
        spool = stage.scratch_file(".json")
        with spool.open("wb") as part:
            part.write(b"[")
            while not (cut := _CUT.search(block, max(0, PART_BYTES - part.tell()))):
                part.write(block)
                if not (block := source.read(BLOCK_BYTES)):
                    break
            part.writelines([block[: cut.end() - 1] if cut else b"", b"]"])
        yield spool, not cut
        if not cut:
            return
        block = block[cut.end() :]
