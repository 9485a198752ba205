"""The text before and after the event array."""

import itertools
import re
from decimal import Decimal
from typing import Any

import msgspec

from dltoolkit.ingest.chrome.ledger import Ledger, Repair
from dltoolkit.ingest.chrome.repair import Mended, as_utf8, count_bad_utf8, mend
from dltoolkit.ingest.chrome.scan import MAX_HELD_BYTES, Ending
from dltoolkit.ingest.chrome.syntax import NoValue, value_end
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage

FIRST_READ_BYTES = 1 << 16
FIRST_PHASE_BYTES = 1 << 20  # A bare array is a trace only if it names a phase this early.
MAX_OPENINGS = 100  # Nested keys that are named like the events. Each costs a pass over the head.

_OPENING = re.compile(rb'"traceEvents"\s*:\s*\[')
_KEY = re.compile(rb'[\s,]*("(?:[^"\\]|\\.)*")\s*:\s*')
_AFTER_VALUE = re.compile(rb',\s*(?:"|\}|\Z)|\}')
_KEY_START = re.compile(rb'[\s,]*"[^"]*"?\s*')
_NOTHING = re.compile(rb"[\s,]*")
_CLOSING = re.compile(rb"\s*+(,?)\s*+\}\s*")
# Inside damaged text, depth is unknown: only these are sure to be top-level keys.
_KNOWN_KEY = re.compile(
    rb'"(?:schemaVersion|deviceProperties|computeProperties|distributedInfo|baseTimeNanoseconds'
    rb'|displayTimeUnit|traceName)"\s*:'
)


def read_head(source: Source, stage: Stage) -> tuple[bytes, bytes]:
    """The text through the bracket that opens the events, and what was read past it."""
    data = source.read(FIRST_READ_BYTES)
    if _is_bare(data):
        data += source.read(FIRST_PHASE_BYTES)
        if b'"ph"' not in data and len(data) > FIRST_PHASE_BYTES:
            raise stage.foreign("is a JSON list, but not a trace: its items have no `ph`.")
        end = data.index(b"[") + 1
        return data[:end], data[end:]
    while True:
        for match in itertools.islice(_OPENING.finditer(data), MAX_OPENINGS):
            # These brackets leave a nested key unfinished. A head with a fault is taken on trust.
            if value_end(data[: match.end()] + b"]}") is not NoValue.UNFINISHED:
                return data[: match.end()], data[match.end() :]
        if len(data) >= MAX_HELD_BYTES or not (block := source.read(len(data))):
            break
        data += block
    if len(data) < MAX_HELD_BYTES and _KNOWN_KEY.search(data) and value_end(data) != len(data):
        raise stage.refusal(f"is cut off at byte {len(data):,}, before its first event.")
    raise stage.foreign("is JSON, but not a trace: it has no `traceEvents` array.")


def _is_bare(head: bytes) -> bool:
    return head.lstrip().startswith(b"[")


def read_keys(head: bytes, ending: Ending, ledger: Ledger) -> dict[str, Any]:
    """The top-level keys that can be read. Faults, and a missing end, go into the ledger."""
    keys: dict[str, Any] = {}
    size = ending.offset + len(ending.text)
    if not _is_bare(head):
        start = head.index(b"{") + 1
        text = head[start : head.rindex(b'"traceEvents"')]
        if not _NOTHING.fullmatch(text, at := _members(text, start, keys, ledger)):
            ledger.lost(start + at, len(text) - at)

    if not ending.closed:
        later = "Whatever came later is missing."
        if ending.text.strip():
            ledger.cut_off(
                size,
                f"Every whole event was kept; the last {len(ending.text):,} bytes, from byte "
                f"{ending.offset:,}, hold none. {later}",
            )
        elif not _is_bare(head):  # The format lets a bare array stay open.
            ledger.cut_off(size, f"Every event up to there was kept. {later}")
        return keys

    at = 0
    if not _is_bare(head):
        at = _members(ending.text, ending.offset, keys, ledger)
        if not (closing := _CLOSING.match(ending.text, at)):
            ledger.cut_off(size, "No event is lost, but keys that follow the events may be.")
            return keys
        if closing[1]:
            ledger.repaired(Repair.COMMA, ending.offset + closing.start(1))
        at = closing.end()
    if ending.text[at:].strip():
        ledger.lost(ending.offset + at, len(ending.text) - at)
    return keys


def _members(text: bytes, offset: int, keys: dict[str, Any], ledger: Ledger) -> int:
    """Add the pairs that open `text` to `keys`, and return where they end."""
    at = 0
    while not _NOTHING.fullmatch(text, at) and not _CLOSING.match(text, at):
        key = _KEY.match(text, at)
        if key and (length := _member(key, offset, keys, ledger)):
            at = key.end() + length
            continue
        known = _KNOWN_KEY.search(text, key.end() if key else at + 1)
        end = known.start() if known else len(text.rstrip().removesuffix(b"}"))
        if key:
            ledger.lost_key(offset + key.start(1), key[1][1:-1][:40].decode(errors="replace"))
        elif _KEY_START.fullmatch(text, at):
            break
        else:
            ledger.lost(offset + at, end - at)
        if not known:
            # A value that is only unfinished may end in a brace that is not the document's.
            unfinished = key and value_end(text[key.end() :]) is NoValue.UNFINISHED
            return len(text) if unfinished else end
        at = end
    return at


def _member(key: re.Match[bytes], offset: int, keys: dict[str, Any], ledger: Ledger) -> int:
    """The length of the key's value, or 0 if it cannot be read."""
    text, start = key.string, key.end()
    length = value_end(memoryview(text)[start:])
    value: Mended | None
    if isinstance(length, int) and _AFTER_VALUE.match(text, start + length):
        value = Mended(text[start : start + length], length)
    elif not (value := mend(text[start:], _AFTER_VALUE, offset + start, ledger)):
        return 0
    count_bad_utf8(text[key.start() : start + value.length], offset + key.start(), ledger)
    try:
        name = msgspec.json.decode(as_utf8(key[1]))
        if name == "traceEvents":
            return 0
        keys[name] = msgspec.json.decode(text := as_utf8(value.text))
        if isinstance(keys[name], float) and 1 << 53 < keys[name] < 1 << 64:
            keys[name] = int(Decimal(text.decode()))  # A wall time, written with a point.
    except (msgspec.DecodeError, RecursionError):
        return 0
    return value.length
