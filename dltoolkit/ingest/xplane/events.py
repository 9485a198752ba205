"""Convert a plane's events to Parquet files of slices, a batch to a file, on several threads."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dltoolkit.db.arrays import NONE, Ints, coded, strings, to_arrow
from dltoolkit.db.threads import helpers
from dltoolkit.ingest.stage import Stage
from dltoolkit.ingest.xplane import layout, messages
from dltoolkit.ingest.xplane.arguments import Arguments
from dltoolkit.ingest.xplane.layout import Line, read_span
from dltoolkit.ingest.xplane.metadata import Metadata
from dltoolkit.ingest.xplane.shred import binary, shred
from dltoolkit.ingest.xplane.stats import decode

METADATA_ID, OFFSET_PS, DURATION_PS, STATS, OCCURRENCES = range(1, 6)  # Fields of XEvent.
LATEST_NS = 1 << 62  # Any time in picoseconds can be added to this.
MAX_THREADS = 4  # More would only wait for the GIL.

_SCHEMA = pa.schema(
    dict.fromkeys(("event_id", "pid", "tid", "start_ns", "dur_ns"), pa.int64())
    | {"name": pa.dictionary(pa.int32(), pa.string()), "args": pa.large_string()}
)


@dataclass(frozen=True)
class _Batch:
    first_id: int
    records: pa.Array
    line: Ints  # For each event, an index into the plane's lines.


class Events:
    """Numbers the events of one file, and counts those kept and the reasons for the rest."""

    def __init__(self, file: BinaryIO, stage: Stage) -> None:
        self._file = file
        self._stage = stage
        self._next_id = 0
        self.counts: Counter[str] = Counter()

    def convert(self, pid: int, lines: list[Line], metadata: Metadata) -> list[Path]:
        if not lines:
            return []
        converter = _Converter(pid, lines, metadata)
        self.counts.update(bad_stats=converter.arguments.unreadable)
        threads = min(self._stage.resources.threads, MAX_THREADS)
        paths: list[Path] = []
        jobs: deque[Future[Counter[str]]] = deque()
        with helpers(threads, threads) as pool:
            for batch in self._batches(lines):
                paths.append(self._stage.scratch_file(".parquet"))
                jobs.append(pool.submit(converter.convert, batch, paths[-1]))
                if len(jobs) > threads:
                    self.counts += jobs.popleft().result()
            for job in jobs:
                self.counts += job.result()
        return paths

    def _batches(self, lines: list[Line]) -> Iterator[_Batch]:
        """About a chunk of events at a time. Short lines share a batch."""
        chunks = [(number, chunk) for number, line in enumerate(lines) for chunk in line.chunks]
        records: list[bytes] = []
        numbers, counts, size = [], [], 0
        for done, (number, chunk) in enumerate(chunks, 1):
            events = messages.LineEvents.FromString(read_span(self._file, chunk)).events
            records += events[:]
            numbers.append(number)
            counts.append(len(events))
            size += chunk.end - chunk.start
            if records and (size >= layout.CHUNK_BYTES or done == len(chunks)):
                yield _Batch(self._next_id, binary(records), np.repeat(numbers, counts))
                self._next_id += len(records)
                records, numbers, counts, size = [], [], [], 0


class _Converter:
    def __init__(self, pid: int, lines: list[Line], metadata: Metadata) -> None:
        self.arguments = Arguments(metadata)
        self._pid = pid
        self._metadata = metadata
        self._names = strings(metadata.event_names or [""])
        self._tids = np.array([line.id for line in lines], np.int64)
        self._origins = np.array([line.timestamp_ns for line in lines], np.int64)

    def convert(self, batch: _Batch, path: Path) -> Counter[str]:
        fields, count = shred(batch.records), len(batch.records)
        kinds = self._metadata.rows(fields.dense(METADATA_ID))
        start_ns, dur_ns = _nanoseconds(fields.dense(OFFSET_PS), fields.dense(DURATION_PS))
        origin = self._origins[batch.line]
        bad = fields.bad | (kinds == NONE) | (origin < -LATEST_NS) | (origin > LATEST_NS)
        totals = (fields.dense(OCCURRENCES) != 0) & ~bad
        keep = ~bad & ~totals
        rows, codes, distinct = fields.sized(STATS)
        del fields
        stats = decode(distinct, self._metadata.words)
        used, name = np.unique(kinds.clip(0), return_inverse=True)
        columns = [
            to_arrow(np.arange(batch.first_id, batch.first_id + count)),
            to_arrow(np.full(count, self._pid)),
            to_arrow(self._tids[batch.line]),
            to_arrow(origin + start_ns),
            to_arrow(dur_ns, dur_ns >= 0),
            coded(name, self._names.take(to_arrow(used))),
        ]

        def parts() -> Iterator[pa.RecordBatch]:
            done = 0
            for args in self.arguments.write(kinds, rows, codes, stats):
                part = slice(done, done := done + len(args))
                slices = pa.record_batch([*(c[part] for c in columns), args], schema=_SCHEMA)
                yield slices if keep[part].all() else slices.filter(to_arrow(keep[part]))

        write_parquet(path, _SCHEMA, parts())
        found = {"kept": keep.sum(), "bad": bad.sum(), "totals": totals.sum()}
        return Counter({key: int(n) for key, n in found.items()} | {"bad_stats": stats.unreadable})


def write_parquet(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """A scratch file, quick to write and to read."""
    options = {"use_dictionary": ["name"], "write_statistics": False, "store_schema": False}
    with (
        path.open("wb") as file,
        pq.ParquetWriter(file, schema, compression="lz4", **options) as parquet,
    ):
        for batch in batches:
            parquet.write_batch(batch)


def _nanoseconds(offset_ps: Ints, duration_ps: Ints) -> tuple[Ints, Ints]:
    """Start and end are each rounded to the nearest, so events nest and touch as they did."""
    start, length = offset_ps // 1000, duration_ps // 1000
    start_rest, length_rest = offset_ps - 1000 * start, duration_ps - 1000 * length
    up = start_rest >= 500
    return start + up, length + (start_rest + length_rest + 500) // 1000 - up
