"""Have Perfetto's trace_processor read the file, and stage its tables."""

import http.client
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.message import DecodeError
from perfetto.trace_processor import TraceProcessor, TraceProcessorException

from dltoolkit.common.errors import reason
from dltoolkit.db.arrays import to_arrow
from dltoolkit.db.database import read_parquet
from dltoolkit.ingest.perfetto import framing, kineto
from dltoolkit.ingest.perfetto.arguments import dumps
from dltoolkit.ingest.perfetto.columns import Text
from dltoolkit.ingest.perfetto.header import collect_metadata, stage_header
from dltoolkit.ingest.perfetto.losses import Losses
from dltoolkit.ingest.perfetto.places import Places
from dltoolkit.ingest.perfetto.shell import serving
from dltoolkit.ingest.protobuf.bulk import MAX_FIELDS
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage
from dltoolkit.store.schema.findings import FINDING_CATEGORY

PAGE_ROWS = 50_000
COMPUTE = 2  # A value of the argument `render_stage_category`.

_TRACKS = """
SELECT t.id, t.name, t.parent_id, t.type = 'gpu_render_stage' AS is_queue,
    extract_arg(t.dimension_arg_set_id, 'gpu') AS gpu,
    extract_arg(t.dimension_arg_set_id, 'merge_key_value') AS merge_key,
    t.type = 'thread_execution' AS is_thread, thread.tid, thread.name AS thread_name,
    process.pid, process.name AS process_name
FROM track t LEFT JOIN thread ON thread.utid = extract_arg(t.dimension_arg_set_id, 'utid')
LEFT JOIN process
    ON process.upid = coalesce(thread.upid, extract_arg(t.dimension_arg_set_id, 'upid'))"""
_SLICES = "SELECT id, ts, dur, name, category, track_id, arg_set_id FROM slice WHERE {page}"
_ARGS = """
SELECT arg_set_id, key, value_type, int_value, real_value, string_value FROM args
WHERE arg_set_id IN (SELECT arg_set_id FROM slice WHERE {page}) ORDER BY id"""
_COUNTERS = "SELECT track_id, ts, value FROM counter WHERE {page}"
_FLOWS = "SELECT slice_out, slice_in FROM flow WHERE {page}"
_WALL_TIME = "SELECT clock_value - ts AS base_ns FROM clock_snapshot WHERE clock_id = 1 LIMIT 1"
_TROUBLE = """SELECT name, severity, sum(value) AS count FROM stats
    WHERE value > 0 AND severity IN ('error', 'data_loss') GROUP BY 1, 2"""
_STEP = re.compile(r"\[(\d{1,9})\]|([^.\[]+)")


def read(binary: str, source: Source, stage: Stage) -> None:
    """Nothing is staged unless the engine answers every question."""
    losses = Losses()
    metadata: dict[str, Any] = {}

    def chunks() -> Iterator[bytes]:
        """Whole and inflated packets: not every version opens them, or reports a cut."""
        for packets in framing.batches(source, losses):
            collect_metadata(packets, metadata)
            yield framing.framed(packets, 0, len(packets))

    files: dict[str, list[Path]] = defaultdict(list)
    try:
        with serving(binary, stage) as address, TraceProcessor(chunks(), addr=address) as engine:
            for table, batch in _batches(engine):
                files[table].append(path := stage.scratch_file(".parquet"))
                with path.open("wb") as file:
                    pq.write_table(batch, file)
            base_ns = next((row.base_ns for row in engine.query(_WALL_TIME)), None)
            trouble = list(engine.query(_TROUBLE))
    except (TraceProcessorException, ConnectionError, http.client.HTTPException, DecodeError) as e:
        raise stage.refusal(f"{binary} could not read it: {reason(e)}") from e
    losses.report(stage)
    for row in trouble:
        report = stage.damage if row.severity == "data_loss" else stage.warn
        report(f"trace_processor reports {row.name}: {row.count:,}.")
    stage_header(metadata, stage)
    stage.header.base_ns = base_ns
    for table, paths in files.items():
        stage.add_select(table, f"FROM {read_parquet(paths)}")


def _batches(engine: TraceProcessor) -> Iterator[tuple[str, pa.Table]]:
    tracks = {row.id: row for row in engine.query(_TRACKS)}
    places = Places()
    place = _place_tracks(tracks, places)
    for page in _pages(engine, "slice"):
        args = _arguments(engine, page)
        rows = []
        for row in engine.query(_SLICES.format(page=page)):
            own, category = args.get(row.arg_set_id), row.category
            if tracks[row.track_id].is_queue:
                own, category = _render_stage(row.name, own or {})
            if category != FINDING_CATEGORY:
                times = (row.ts, row.dur if row.dur >= 0 else None)
                texts = (row.name, category, dumps(own) if own else None)
                rows.append((row.id, *place[row.track_id], *times, *texts))
        numbers = ("event_id", "pid", "tid", "start_ns", "dur_ns")
        yield "raw_slices", _table(rows, numbers, ("name", "category", "args"))
    for page in _pages(engine, "counter"):
        samples = list(engine.query(_COUNTERS.format(page=page)))
        keys = [(place[row.track_id][0], row.ts, tracks[row.track_id].name) for row in samples]
        values = np.array([math.nan if row.value is None else row.value for row in samples], float)
        table = _table(keys, ("pid", "ts_ns"), ("name",))
        yield "raw_counters", table.append_column("value", to_arrow(values))
    for page in _pages(engine, "flow"):
        links = [(row.slice_out, row.slice_in) for row in engine.query(_FLOWS.format(page=page))]
        yield "raw_flows", _table(links, ("from_id", "to_id"), ())
    yield "raw_threads", places.table()


def _pages(engine: TraceProcessor, table: str) -> Iterator[str]:
    last = next(engine.query(f"SELECT coalesce(max(id), -1) AS last_id FROM {table}")).last_id
    for first in range(0, last + 1, PAGE_ROWS):
        yield f"id >= {first} AND id < {first + PAGE_ROWS}"


def _place_tracks(tracks: dict[int, Any], places: Places) -> dict[int, tuple[int, int]]:
    found = {}
    for track in sorted(tracks.values(), key=lambda track: not track.is_thread):
        pid = track.pid or track.gpu or 0
        if track.process_name:
            places.process_names[track.pid] = track.process_name
        if track.is_thread:
            found[track.id] = places.thread(pid, track.tid, track.thread_name)
        else:
            key = (track.parent_id, track.tid, track.merge_key or track.name or track.id)
            found[track.id] = places.track(pid, key, track.name)
    return found


def _arguments(engine: TraceProcessor, page: str) -> dict[int, dict[str, Any]]:
    """The engine flattens values to keys such as `debug.shape[0].size`. This undoes it."""
    sets: dict[int, dict[str, Any]] = defaultdict(dict)
    for row in engine.query(_ARGS.format(page=page)):
        values = (row.int_value, row.real_value, row.string_value)
        value = next((value for value in values if value is not None), None)
        if row.value_type == "bool":
            value = bool(value)
        elif row.value_type == "uint":
            value = row.int_value % (1 << 64)
        path = [name or int(index) for index, name in _STEP.findall(row.key.removeprefix("debug."))]
        if not _insert(sets[row.arg_set_id], path, value):
            sets[row.arg_set_id][row.key] = value
    return sets


def _insert(container: Any, path: list[Any], value: object) -> bool:
    """False if the path contradicts what is there."""
    for step, following in itertools.zip_longest(path, path[1:]):
        if not isinstance(container, list if isinstance(step, int) else dict):
            return False
        if isinstance(container, list):
            if step > len(container) + MAX_FIELDS:
                return False
            # The engine keeps no trace of an empty list, such as the shape of a scalar.
            container += [[] for _ in range(step - len(container))]
            container += [None] * (step == len(container))
        else:
            container.setdefault(step, None)
        if following is None:
            container[step] = value
        elif container[step] is None:
            container[step] = [] if isinstance(following, int) else {}
        container = container[step]
    return bool(path)


def _render_stage(name: str | None, args: dict[str, Any]) -> tuple[dict[str, Any], str]:
    own = {
        kineto.argument_key(key): int(v) if isinstance(v, str) and kineto.is_integer(v) else v
        for key, v in args.items()
    }
    own.setdefault("stream", args.get("hw_queue_id"))
    # Versions that name a stage for its kernel or annotation no longer say which stage it was.
    if name not in kineto.STAGE_CATEGORIES and "stream id" in args and "correlation" not in args:
        name = "Annotation"
    return own, kineto.stage_category(name, args.get("render_stage_category") == COMPUTE)


def _table(rows: list[Any], numbers: tuple[str, ...], texts: tuple[str, ...]) -> pa.Table:
    columns = {}
    for index, name in enumerate((*numbers, *texts)):
        values = [row[index] for row in rows]
        if name in texts:
            columns[name] = Text.of(np.arange(len(values)), values).plain()
        else:
            valid = np.array([value is not None for value in values], bool)
            columns[name] = to_arrow(np.array([value or 0 for value in values], np.int64), valid)
    return pa.table(columns)
