"""Sort Chrome records into the staged tables, by phase. SQL runs only for phases that occur."""

import itertools
from collections import Counter

from dltoolkit.db.database import literal, read_parquet, rows, scalar
from dltoolkit.ingest.chrome import flows, pairs
from dltoolkit.ingest.chrome.convert import Part
from dltoolkit.ingest.stage import Stage

_WHOLE = ("X", "i", "I", "R")
_TIMED = {*_WHOLE, *pairs.THREAD_PHASES, *pairs.ASYNC_PHASES, *flows.PHASES, "C"}

# An event's id is its position in the file.
_RECORDS = """
CREATE VIEW records AS
SELECT {offsets}[file_index::BIGINT + 1] + file_row_number AS event_id,
    * REPLACE ({name} AS name, {args} AS args) RENAME (pid_number AS pid, tid_number AS tid),
    rare ->> 'id' AS id, rare ->> 'id2' AS id2, rare ->> 'scope' AS scope,
    rare ->> 'bind_id' AS bind_id, (rare ->> 'flow_in')::BOOLEAN AS flow_in,
    (rare ->> 'flow_out')::BOOLEAN AS flow_out
FROM {files}"""

_CENSUS = """
CREATE TABLE census AS
SELECT ph, pid, tid, any_value(pid_label) AS pid_label, any_value(tid_label) AS tid_label,
    count(*) AS records, count(ts_ns) AS timed, count(bind_id) AS bound
FROM records WHERE ph IS NOT NULL GROUP BY ALL;
SELECT ph, sum(records)::BIGINT AS records, sum(timed)::BIGINT AS timed, sum(bound) > 0 AS bound
FROM census GROUP BY ph ORDER BY ph"""

_SLICES = f"""
SELECT event_id, pid, tid, name, cat AS category, ts_ns AS start_ns, args,
    CASE WHEN ph <> 'X' THEN 0
         WHEN dur_ns BETWEEN 0 AND 9223372036854775807 - greatest(ts_ns, 0) THEN dur_ns
    END AS dur_ns
FROM records WHERE ph IN {_WHOLE} AND ts_ns IS NOT NULL"""

# In a merged file, a process's textual id or its labels may be all that says whose it is.
_THREADS = """
CREATE TABLE named_threads AS
WITH seen AS (
    SELECT pid, tid, any_value(pid_label) AS pid_label, any_value(tid_label) AS tid_label
    FROM ({tracks}) GROUP BY ALL
), names AS MATERIALIZED (
    SELECT name AS key, pid, if(name = 'thread_name', tid, NULL) AS tid,
        arg_max(coalesce(args ->> 'name', args ->> 'labels'), event_id) AS text
    FROM records WHERE ph = 'M' AND name IN ('process_name', 'process_labels', 'thread_name')
    GROUP BY ALL
)
SELECT s.pid, s.tid, nullif(concat_ws(' ', coalesce(p.text, s.pid_label),
        if(p.text <> s.pid_label AND regexp_matches(s.pid_label, '\\d'), s.pid_label, NULL),
        if(l.text ILIKE '%rank%', l.text, NULL)), '') AS process_name,
    coalesce(t.text, s.tid_label) AS thread_name
FROM seen s
LEFT JOIN (FROM names WHERE key = 'process_name') p ON p.pid = s.pid
LEFT JOIN (FROM names WHERE key = 'process_labels') l ON l.pid = s.pid
LEFT JOIN (FROM names WHERE key = 'thread_name') t ON t.pid = s.pid AND t.tid = s.tid"""

# One counter for each argument, named as Perfetto names it.
_COUNTERS = """
CREATE TABLE samples AS
SELECT pid, concat_ws(' ', name, 'id: ' || id, unnest(json_keys(args))) AS name, ts_ns,
    try_cast(unnest(args ->> '$.*') AS DOUBLE) AS value
FROM records WHERE ph = 'C' AND ts_ns IS NOT NULL AND args ^@ '{';
SELECT (SELECT count(*) FROM samples WHERE value IS NULL) + count(*) FROM records
WHERE ph = 'C' AND ts_ns IS NOT NULL AND NOT coalesce(args ^@ '{"', false)"""


def stage_records(parts: list[Part], stage: Stage, literal_backslashes: bool) -> None:
    db = stage.db
    columns = _literal_paths() if literal_backslashes else {"name": "name", "args": "args"}
    view = {
        "offsets": literal(list(itertools.accumulate((p.records for p in parts), initial=0))),
        "files": read_parquet(part.path for part in parts),
    }
    census = rows(db, _RECORDS.format(**view, **columns) + ";" + _CENSUS)
    if [row["ph"] for row in census] == [""]:
        raise stage.foreign("is JSON, but not a trace: its items have no `ph`.")

    phases = {row["ph"] for row in census if row["timed"]}
    tracks = f"FROM census WHERE ph IN {(*_WHOLE, 'B')}"
    stage.add_select("raw_slices", _SLICES)
    if not phases.isdisjoint(pairs.THREAD_PHASES):
        pairs.stage_thread_pairs(stage)
    if not phases.isdisjoint(pairs.ASYNC_PHASES):
        tracks += f" UNION ALL BY NAME FROM {pairs.stage_async(stage)}"
    db.execute(_THREADS.format(tracks=tracks))
    stage.add_select("raw_threads", "FROM named_threads")
    if not phases.isdisjoint(flows.PHASES):
        flows.stage_arrows(stage, has_steps="t" in phases)
    if any(row["bound"] for row in census):
        flows.stage_bound(stage)
    if "C" in phases:
        if unusable := scalar(db, _COUNTERS):
            stage.warn(f"Counter samples without a number: {unusable:,}. They are left out.")
        stage.add_select("raw_counters", "FROM samples WHERE value IS NOT NULL")

    untimed = Counter({r["ph"]: r["records"] - r["timed"] for r in census if r["ph"] in _TIMED})
    _warn(stage, "Records without a usable time", +untimed)
    other = Counter({r["ph"]: r["records"] for r in census if r["ph"] not in {*_TIMED, "M"}})
    _warn(stage, "Records of phases that are not read", other)


def _warn(stage: Stage, what: str, counts: Counter[str]) -> None:
    if counts:
        kinds = ", ".join(
            f"{count:,} {f'of phase {phase!r}' if phase else 'with no phase'}"
            for phase, count in counts.most_common(8)
        )
        stage.warn(f"{what}: {counts.total():,} ({kinds}). They are left out.")


def _literal_paths() -> dict[str, str]:
    r"""Undo the escapes in paths such as `torch\nn\functional.py`, which parse by accident."""
    name = "name"
    for letter, code in {"b": 8, "t": 9, "n": 10, "f": 12, "r": 13}.items():
        name = rf"replace({name}, chr({code}), '\{letter}')"
    args = r"replace(args, '\\', chr(1))"
    args = rf"replace(regexp_replace({args}, '\\([btnfr])', '\\\\\1', 'g'), chr(1), '\\')"
    return {
        "name": f"if(contains(name, '.py('), {name}, name)",
        "args": f"if(contains(args, '.py('), {args}, args)",
    }
