"""Stage an XSpace: the planes of one host, each a device or a set of host threads."""

import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from dltoolkit.db.arrays import strings, to_arrow
from dltoolkit.db.database import read_parquet
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage, natural
from dltoolkit.ingest.xplane import damage, description, messages
from dltoolkit.ingest.xplane.events import Events, write_parquet
from dltoolkit.ingest.xplane.layout import CHUNK_BYTES, Layout, Plane, find_layout, read_span
from dltoolkit.ingest.xplane.metadata import Metadata

COUNTER_LINE = "_counters_"
HOST_THREADS = "/host:CPU"

# A sample is an event whose stat is the value. Where it has several, each is a series.
_COUNTERS = """
SELECT pid, start_ns AS ts_ns, value::DOUBLE AS value,
    if(count(*) OVER (PARTITION BY event_id) = 1, name, name || ' ' || key) AS name
FROM (SELECT s.*, j.key, j.value FROM {samples} s, json_each(s.args) j
      WHERE j.type IN ('BIGINT', 'UBIGINT', 'DOUBLE')
          AND (j.key = 'counter_value' OR NOT json_exists(s.args, 'counter_value')))"""


def read_space(source: Source, stage: Stage) -> None:
    # Names follow the events that use them, and a compressed stream cannot go back.
    spool = stage.scratch_file(".pb")
    with spool.open("w+b") as file:
        while data := source.read(CHUNK_BYTES):
            file.write(data)
        layout = find_layout(file)
        damage.refuse_if_recoded(file, layout, stage)
        _stage_planes(file, layout, stage)
    spool.unlink()
    pa.default_memory_pool().release_unused()


def _stage_planes(file: BinaryIO, layout: Layout, stage: Stage) -> None:
    events = Events(file, stage)
    properties: dict[str, dict[str, Any]] = {}
    threads: dict[tuple[int, int], tuple[str, str]] = {}
    slices: list[Path] = []
    samples: list[Path] = []
    names, left_out = [], []
    for number, plane in enumerate(layout.planes):
        metadata = _metadata(file, plane)
        names.append(metadata.name or f"#{number + 1}")
        # The names of stats follow those of events, so the first shows that those are whole.
        if not plane.whole and not metadata.words:
            left_out += names[-1:] if metadata.name != description.PROGRAMS else []
            continue
        properties[metadata.name] = properties.get(metadata.name, {}) | metadata.properties
        if metadata.name == description.PROGRAMS and (table := description.programs(metadata)):
            _add_rows("raw_hlo_modules", table, stage)
        pid = _pid(metadata, layout)
        lines = [line for line in plane.lines if line.name != COUNTER_LINE]
        threads |= {(pid, line.id): (metadata.name, line.name) for line in lines}
        slices += events.convert(pid, lines, metadata)
        lines = [line for line in plane.lines if line.name == COUNTER_LINE]
        samples += events.convert(pid, lines, metadata)

    damage.report_layout(layout, names, left_out, stage)
    damage.report_events(events.counts, stage)
    if not events.counts["kept"] and (layout.whole_bytes < layout.size or left_out):
        raise stage.refusal(f"holds no event that can be read. {' '.join(stage.warnings)}")
    stage.header = description.make_header(layout, properties)
    description.stage_devices(properties, stage)
    if slices:
        stage.add_select("raw_slices", f"FROM {read_parquet(slices)}")
    if samples:
        stage.add_select("raw_counters", _COUNTERS.format(samples=read_parquet(samples)))
    if threads:
        ids = [to_arrow(np.array(column, np.int64)) for column in zip(*threads, strict=True)]
        labels = [strings(list(column)) for column in zip(*threads.values(), strict=True)]
        batch = pa.record_batch(ids + labels, ["pid", "tid", "process_name", "thread_name"])
        _add_rows("raw_threads", batch, stage)


def _metadata(file: BinaryIO, plane: Plane) -> Metadata:
    fields = [read_span(file, span) for span in plane.others]
    try:
        return Metadata(b"".join(fields))
    except DecodeError:
        plane.whole = False
        return Metadata(b"".join(field for field in fields if _parses(field)))


def _parses(field: bytes) -> bool:
    try:
        messages.Plane.FromString(field)
    except DecodeError:
        return False
    return True


def _pid(metadata: Metadata, layout: Layout) -> int:
    """The process's own id if it is stated. Other planes get one from their host and name."""
    stated = natural(metadata.properties.get("process_id"), bits=31)
    if stated is not None and metadata.name == HOST_THREADS:
        return stated
    label = repr((layout.texts.get(messages.HOSTNAMES), metadata.name))
    return -2 - zlib.crc32(label.encode())


def _add_rows(table: str, batch: pa.RecordBatch, stage: Stage) -> None:
    """Stage a small table, through a scratch file."""
    path = stage.scratch_file(".parquet")
    write_parquet(path, batch.schema, [batch])
    stage.add_select(table, f"FROM {read_parquet([path])}")
