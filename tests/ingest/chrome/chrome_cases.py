"""Build Chrome JSON from known events, and read it back without the cost of linking."""

import contextlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from dltoolkit.common.resources import Resources
from dltoolkit.db.database import connect
from dltoolkit.ingest import chrome
from dltoolkit.ingest.chrome import envelope, split
from dltoolkit.ingest.formats import detect
from dltoolkit.ingest.source import open_source
from dltoolkit.ingest.stage import Header, Options, Stage


@dataclass(frozen=True)
class Reading:
    slices: list[tuple]  # Name, start and duration, in the file's order.
    args: list[object]
    warnings: list[str]
    header: Header


def event(number, **fields):
    usual = {"ph": "X", "name": f"op{number}", "pid": 1, "tid": 1, "ts": 10 * number, "dur": 5}
    return usual | {"args": {"n": number}} | fields


def slice_of(record):
    return record["name"], record["ts"] * 1000, record["dur"] * 1000


def line(record):
    return record if isinstance(record, bytes) else json.dumps(record).encode()


def document(events, head=b"", foot=b""):
    return b'{%s"traceEvents": [\n%s\n]%s}' % (head, b",\n".join(map(line, events)), foot)


def read(data, part_bytes=None, strict=False):
    """With `part_bytes`, a small text is split as a large file is."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if part_bytes:
            stack.enter_context(mock.patch.multiple(split, PART_BYTES=part_bytes, BLOCK_BYTES=300))
            stack.enter_context(mock.patch.object(envelope, "FIRST_READ_BYTES", 16))
        (path := scratch / "input").write_bytes(data)
        assert detect(path) == "chrome-json"
        db = stack.enter_context(connect(Resources(2), scratch / "spill"))
        stage = Stage("input", db, scratch, Resources(2), Options(strict))
        with open_source(path) as source:
            chrome.read(source, stage)
        stage.publish()
        select = "SELECT name, start_ns, dur_ns, args FROM raw_slices ORDER BY event_id"
        rows = db.execute(select).fetchall()
    warnings = stage.warnings + ([source.damage] if source.damage else [])
    args = [row[3] and json.loads(row[3]) for row in rows]
    return Reading([row[:3] for row in rows], args, warnings, stage.header)
