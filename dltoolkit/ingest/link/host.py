"""Flatten a rank's threads into one timeline that says what the host was doing at each moment.

The threads with a role take turns (the main thread waits while another runs the backward
pass), so the open event that started last is the one that counts. A collective on a background
thread counts only while no operator runs.
"""

import numpy as np

from dltoolkit.database import Connection, rows
from dltoolkit.ingest.link.arrays import NONE, Columns, fetch, insert
from dltoolkit.ingest.link.intervals import Ints, running_at
from dltoolkit.schema import ATTRIBUTION

LONG_CALL_NS = 1_000_000

# The events worth naming: the operators that the program called, the user's frames, regions,
# and the calls that block or take long. Everything else is part of one of those.
_MARKS = f"""
CREATE TABLE marks AS
WITH named AS (
    SELECT a.*, t.role, c.blocks, CASE
        WHEN a.activity = 'gc' THEN 'gc'
        WHEN a.region IS NOT NULL THEN a.region
        WHEN c.blocks IS NOT NULL THEN c.blocks
        WHEN a.call = 'alloc' THEN 'alloc'
        WHEN a.kind = 'runtime' THEN 'runtime'
        WHEN a.activity IS NOT NULL THEN a.activity
        WHEN a.kind = 'op' OR NOT a.top_level THEN 'operator'
        ELSE 'python' END AS doing
    FROM attributed a
    JOIN thread_roles t ON t.pid = a.pid AND t.tid = a.tid AND t.rank IS NOT DISTINCT FROM a.rank
    LEFT JOIN (SELECT event_id, blocks FROM calls WHERE blocks IS NOT NULL) c USING (event_id)
    WHERE a.dur_ns > 0 AND a.kind IN ('op', 'annotation', 'python', 'runtime')
        AND a.marks IS DISTINCT FROM 'step'
)
SELECT event_id, coalesce(rank, {NONE}) AS rank, start_ns, dur_ns AS event_dur_ns, name, top_op,
    doing AS activity, kind, role IS NULL AS background,
    {", ".join(name for name in ATTRIBUTION if name != "step")}
FROM named
WHERE activity = 'gc' OR activity = 'communication'
    OR role IS NOT NULL AND (
        activity IS NOT NULL OR blocks IS NOT NULL OR call = 'alloc'
        OR CASE kind
            WHEN 'python' THEN (role = 'main' OR op_id IS NOT NULL OR is_source AND top_op IS NULL)
                AND top_level AND (is_source OR dur_ns >= {LONG_CALL_NS})
            WHEN 'runtime' THEN op_id IS NULL OR dur_ns >= {LONG_CALL_NS}
            ELSE top_level END);

CREATE TABLE spans (rank INTEGER, start_ns BIGINT, dur_ns BIGINT, event_id BIGINT, step BIGINT)"""

_RANK_MARKS = """
SELECT event_id, start_ns, start_ns + event_dur_ns AS end_ns, kind = 'python' AS frame,
    activity = 'python' AS waiting, background AND activity = 'communication' AS collective
FROM marks WHERE rank = {rank}
ORDER BY start_ns, kind = 'runtime', event_dur_ns DESC, kind = 'op', event_id"""

_RANK_STEPS = """
SELECT step, start_ns, start_ns + dur_ns AS end_ns FROM found_steps WHERE rank = {rank}
ORDER BY start_ns"""


def flatten(db: Connection) -> None:
    """Create `spans`, and `marks`, which describes their events."""
    db.execute(_MARKS)
    for row in rows(db, "SELECT rank FROM marks UNION SELECT rank FROM found_steps"):
        spans = _spans(fetch(db, _RANK_MARKS.format(**row)), fetch(db, _RANK_STEPS.format(**row)))
        insert(db, "spans", spans | {"rank": np.full(len(spans["step"]), row["rank"])})


def _spans(marks: Columns, steps: Columns) -> Columns:
    # Frames that were open when the profiler started and stopped do not widen the timeline.
    work = ~marks["frame"]
    edges = np.concatenate([c[key] for c in (_take(marks, work), steps) for key in _EDGES])
    times = np.sort(np.concatenate([edges, *(marks[key][~work] for key in _EDGES)]))
    if len(edges):
        times = times[(times >= edges.min()) & (times <= edges.max())]
    times = times[np.diff(times, prepend=times[:1] - 1) > 0]
    starts = times[:-1]

    own = _take(marks, ~marks["collective"])
    index = running_at(own["start_ns"], own["end_ns"], starts)
    event = np.append(own["event_id"], NONE)[index]
    collective = _at(_take(marks, marks["collective"]), "event_id", starts)
    waiting = np.append(own["waiting"], True)[index]
    event = np.where(waiting & (collective != NONE), collective, event)
    step = _at(steps, "step", starts)

    changes = (np.diff(event, prepend=NONE - 1) != 0) | (np.diff(step, prepend=NONE - 1) != 0)
    return {
        "start_ns": starts[changes],
        "dur_ns": np.diff(np.append(starts[changes], times[-1:])),
        "event_id": event[changes],
        "step": step[changes],
    }


_EDGES = ("start_ns", "end_ns")


def _take(columns: Columns, keep: np.typing.NDArray[np.bool_]) -> Columns:
    return {name: column[keep] for name, column in columns.items()}


def _at(intervals: Columns, column: str, times: Ints) -> Ints:
    """That column of the interval that runs at each time."""
    index = running_at(intervals["start_ns"], intervals["end_ns"], times)
    found: Ints = np.append(intervals[column], NONE)[index]
    return found
