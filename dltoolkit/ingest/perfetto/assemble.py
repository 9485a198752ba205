"""From spooled records to the staged tables: convert clocks, pair slices and chain flows.

These need the whole file, so DuckDB does them, and spills to disk past a fixed amount of memory.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import duckdb

from dltoolkit.db.database import literal, load_table, read_parquet, scalar
from dltoolkit.ingest.perfetto.clocks import REALTIME
from dltoolkit.ingest.perfetto.header import stage_header
from dltoolkit.ingest.perfetto.native import Decoded
from dltoolkit.ingest.perfetto.pairing import select_pairs
from dltoolkit.ingest.perfetto.spool import Phase, Role, Scope
from dltoolkit.ingest.stage import Stage
from dltoolkit.store.schema.findings import FINDING_CATEGORY

MEMORY_BYTES = 128 << 20
MEMORY_PER_THREAD = 64 << 20
MAX_THREADS = 4
PART_PACKETS = 1 << 20  # Joined with their ENDs at once: few enough that arguments need not spill.

_PAIRS = f"""
SELECT p.*, e.args AS end_args FROM ({{pairs}}) p
LEFT JOIN (FROM spooled_records WHERE phase = {Phase.END} AND args IS NOT NULL) e
    ON e.position = p.end_position
ORDER BY p.position"""

_SLICES = f"""
SELECT event_id, pid, tid, name, category, ts AS start_ns,
    CASE WHEN phase = {Phase.BEGIN} THEN if(end_ts >= ts, end_ts - ts, NULL)
        WHEN dur_ns BETWEEN 0 AND 9223372036854775807 - greatest(ts, 0) THEN dur_ns END AS dur_ns,
    CASE WHEN end_args IS NULL THEN args WHEN args IS NULL THEN end_args
        ELSE json_merge_patch(args, end_args)::VARCHAR END AS args
FROM (FROM records WHERE {{part}}) JOIN lanes USING (lane)
LEFT JOIN (FROM pairs WHERE {{part}}) USING (position)
WHERE event_id IS NOT NULL AND category IS DISTINCT FROM '{FINDING_CATEGORY}'"""

# A flow id on an END belongs to the slice that it closes.
_BOUND_POINTS = """
SELECT points.*, own.ts, own.lane, slice.event_id, slice.ts AS start_ns, slice.category
FROM spooled_points points JOIN records own USING (position)
LEFT JOIN pairs ON pairs.end_position = points.position
JOIN records slice ON slice.position = coalesce(pairs.position, points.position)"""

_CHAINS = f"""
SELECT *, last_value(if(role = {Role.JOIN}, NULL, {{role: role, id: event_id, start_ns: start_ns,
        lane: lane}}) IGNORE NULLS) OVER (PARTITION BY scope, id ORDER BY ts, position, role
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS source
FROM points WHERE scope <> {Scope.GPU}
QUALIFY role <> {Role.START} AND source['role'] IN ({Role.START}, {Role.STEP})"""

_FLOWS = f"""
SELECT if(source.start_ns > start_ns, event_id, source.id) AS from_id,
    if(source.start_ns > start_ns, source.id, event_id) AS to_id
FROM chains WHERE source.id <> event_id
UNION ALL
SELECT if(role = {Role.SUBMITS}, event_id, stage), if(role = {Role.SUBMITS}, stage, event_id)
FROM points JOIN (SELECT stage_id AS id, min(event_id) AS stage FROM spooled_records
    WHERE stage_id IS NOT NULL GROUP BY id) USING (id)
WHERE scope = {Scope.GPU} AND event_id IS NOT NULL"""

_ARROWS = f"""
SELECT a.pid AS from_pid, a.tid AS from_tid, source.start_ns AS from_ns, b.pid AS to_pid,
    b.tid AS to_tid, ts AS to_ns, role = {Role.FINISH_AT_NEXT} AS to_next, category
FROM chains JOIN lanes a ON a.lane = source.lane JOIN lanes b ON b.lane = chains.lane
WHERE scope & 255 = {Scope.ARROW}"""

_COUNTERS = "SELECT pid, lane_name AS name, ts AS ts_ns, value FROM samples JOIN lanes USING (lane)"


def stage_tables(decoded: Decoded, stage: Stage) -> None:
    db = stage.db
    stage_header(decoded.metadata, stage)
    load_table(db, "lanes", decoded.tracks.table())
    load_table(db, "places", decoded.tracks.places.table())
    _convert_clocks(decoded, stage)
    with _bounded(stage):
        _write(stage, "pairs", _PAIRS.format(pairs=select_pairs(stage, decoded.pairing)))
        last = scalar(db, "SELECT coalesce(max(position), 0) FROM spooled_records")
        parts = [
            _copy(stage, _SLICES.format(part=f"position BETWEEN {n} AND {n + PART_PACKETS - 1}"))
            for n in range(0, last + 1, PART_PACKETS)
        ]
        stage.add_select("raw_slices", f"FROM {read_parquet(parts)}")
        if decoded.spool.counts["points"]:
            _write(stage, "points", _BOUND_POINTS)
            _write(stage, "chains", _CHAINS)
            stage.add_select("raw_flows", f"FROM {read_parquet([_copy(stage, _FLOWS)])}")
            stage.add_select("raw_arrows", _ARROWS)
    stage.add_select("raw_counters", _COUNTERS)
    stage.add_select("raw_threads", "FROM places")
    ends = scalar(db, f"SELECT count(*) FROM spooled_records WHERE phase = {Phase.END}")
    if stray := ends - scalar(db, "SELECT count(*) FROM pairs"):
        stage.warn(f"Ends of slices whose beginning is not in the file: {stray:,}.")


def _convert_clocks(decoded: Decoded, stage: Stage) -> None:
    """Define `records` and `samples` on the trace's primary clock."""
    offsets, used = decoded.clocks.offsets(), decoded.spool.clocks
    if used <= offsets.keys() and REALTIME in offsets:
        stage.header.base_ns = -offsets[REALTIME][0][1]
    elif len(used) > 1 and (unrelated := sorted(used - offsets.keys())):
        stage.warn(
            f"No clock snapshot relates clock {', '.join(map(str, unrelated))} to the others. "
            "Times on it are kept as recorded, and may not line up with the rest."
        )
    steps = [
        f"({clock}, {literal(since)}::BIGINT, {literal(offset)}::BIGINT)"
        for clock in used & offsets.keys()
        for since, offset in offsets[clock]
        if clock != decoded.clocks.primary
    ]
    for table in ("records", "samples"):
        select = f"FROM spooled_{table}"
        if steps:
            select = f"""SELECT r.* REPLACE (ts + coalesce(shift, 0) AS ts) FROM spooled_{table} r
                LEFT JOIN (SELECT *, lead(since) OVER (PARTITION BY clock ORDER BY since) AS until
                    FROM (VALUES {", ".join(steps)}) v(clock, since, shift)) o
                ON r.clock = o.clock AND ts >= since AND (ts < until OR until IS NULL)"""
        stage.db.execute(f"CREATE VIEW {table} AS {select}")


@contextlib.contextmanager
def _bounded(stage: Stage) -> Iterator[None]:
    threads = min(stage.resources.threads, MAX_THREADS)
    memory = min(stage.resources.memory_bytes, MEMORY_BYTES + MEMORY_PER_THREAD * threads)
    # Joins are hashed on their right side as written, never on the one that has the arguments.
    stage.db.execute(
        f"""SET threads = {threads}; SET memory_limit = '{memory}B';
        SET preserve_insertion_order = false;
        SET disabled_optimizers = 'join_order,build_side_probe_side'"""
    )
    yield
    stage.db.execute(
        f"""SET threads = {stage.resources.threads}; {_full_memory(stage)};
        RESET preserve_insertion_order; RESET disabled_optimizers"""
    )


def _full_memory(stage: Stage) -> str:
    return f"SET memory_limit = '{stage.resources.memory_bytes}B'"


def _write(stage: Stage, name: str, select: str) -> None:
    """Keep a result on disk as the view `name`."""
    stage.db.execute(f"CREATE VIEW {name} AS FROM {read_parquet([_copy(stage, select)])}")


def _copy(stage: Stage, select: str) -> Path:
    path = stage.scratch_file(".parquet")
    options = "FORMAT parquet, WRITE_BLOOM_FILTER false, ROW_GROUP_SIZE_BYTES '16MB'"
    copy = f"COPY ({select}) TO {literal(path)} ({options})"
    try:
        stage.db.execute(copy)
    except duckdb.OutOfMemoryException:  # Very large arguments cannot spill.
        stage.db.execute(f"{_full_memory(stage)}; {copy}")
    return path
