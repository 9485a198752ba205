"""Pair begin and end records into slices, on threads and on async tracks."""

from dltoolkit.db.database import scalar
from dltoolkit.ingest.chrome.convert import label_id
from dltoolkit.ingest.stage import Stage

THREAD_PHASES = ("B", "E")
ASYNC_PHASES = ("b", "e", "n", "S", "T", "p", "F")

# An end closes the innermost open slice of its name or, on a track where some end has no name,
# the innermost of all. Depth is the running sum of the steps, which an end with nothing open
# cannot take below zero; at one depth, begins and ends then alternate.
_PAIR = """
CREATE TABLE {table} AS
WITH stacks AS (
    SELECT event_id, ts_ns, step, hash(pid, tid,
        if(bool_or(step < 0 AND coalesce(name, '') = '') OVER (PARTITION BY pid, tid), NULL, name))
        AS stack
    FROM {marks} WHERE step <> 0
), sums AS (
    SELECT *, sum(step) OVER (PARTITION BY stack {so_far})::BIGINT AS total FROM stacks
), depths AS (
    SELECT *, total - least(step, 0)
        - least(0, min(total - step) OVER (PARTITION BY stack {so_far})) AS depth
    FROM sums
)
SELECT event_id, step, depth, lead(event_id) OVER level AS end_id, lead(ts_ns) OVER level AS end_ns
FROM depths WINDOW level AS (PARTITION BY stack, depth ORDER BY ts_ns, event_id);
SELECT count(*) FROM {table} WHERE depth = 0"""
_SO_FAR = "ORDER BY ts_ns, event_id ROWS UNBOUNDED PRECEDING"

_SLICES = """
CREATE TABLE {table}_slices AS
SELECT b.event_id, b.pid, b.tid, b.name, b.cat AS category, b.ts_ns AS start_ns,
    if(b.step = 0, 0, try_cast(p.end_ns::HUGEINT - b.ts_ns AS BIGINT)) AS dur_ns,
    CASE WHEN e.args IS NULL THEN b.args WHEN b.args IS NULL THEN e.args
        ELSE json_merge_patch(b.args, e.args)::VARCHAR END AS args
FROM (FROM {marks} WHERE step >= 0) b LEFT JOIN {table} p USING (event_id)
LEFT JOIN (FROM {marks} WHERE step < 0 AND args ^@ '{{"') e ON e.event_id = p.end_id"""

_THREAD_MARKS = f"""
CREATE VIEW thread_marks AS SELECT *, if(ph = 'B', 1, -1) AS step
FROM records WHERE ph IN {THREAD_PHASES} AND ts_ns IS NOT NULL"""

# A track is a category, scope and id, in the process of its first record. An id holds across
# processes unless it is `id2.local`, and the legacy phases tell tracks apart by name too.
_ASYNC_MARKS = f"""
CREATE TABLE async_marks AS
SELECT event_id, first(pid) OVER track AS pid, first(pid_label) OVER track AS pid_label,
    {label_id("key")} AS tid, name, cat, ts_ns, args,
    CASE WHEN ph IN ('b', 'S') THEN 1 WHEN ph IN ('e', 'F') THEN -1 ELSE 0 END AS step
FROM (
    SELECT *, try_cast(id2 AS JSON) AS ids, ['async', cat, scope,
        coalesce(ids ->> 'local', ids ->> 'global', id),
        if((ids ->> 'local') IS NULL, NULL, pid::VARCHAR), if(ph IN ('b', 'e', 'n'), NULL, name)
    ] AS key
    FROM records WHERE ph IN {ASYNC_PHASES} AND ts_ns IS NOT NULL)
WINDOW track AS (PARTITION BY key ORDER BY ts_ns, event_id)"""

_ASYNC_TRACKS = """(
SELECT pid, tid, pid_label, arg_min(name, (ts_ns, event_id)) AS tid_label
FROM async_marks WHERE step >= 0 GROUP BY ALL)"""


def stage_thread_pairs(stage: Stage) -> None:
    stage.db.execute(_THREAD_MARKS)
    _pair(stage, "thread_marks", "End events (E)")


def stage_async(stage: Stage) -> str:
    """Returns a table expression of the tracks, each labelled by its first event."""
    stage.db.execute(_ASYNC_MARKS)
    _pair(stage, "async_marks", "Async end events")
    return _ASYNC_TRACKS


def _pair(stage: Stage, marks: str, ends: str) -> None:
    names = {"marks": marks, "table": f"paired_{marks}", "so_far": _SO_FAR}
    if stray := scalar(stage.db, _PAIR.format(**names)):
        stage.warn(f"{ends} that match no begin: {stray:,}. They are left out.")
    stage.db.execute(_SLICES.format(**names))
    stage.add_select("raw_slices", f"FROM {names['table']}_slices")
