"""Find each rank's steps: from its markers, or else from what repeats."""

import numpy as np

from dltoolkit.database import Connection, rows
from dltoolkit.ingest.link.arrays import NONE, fetch, insert
from dltoolkit.ingest.link.intervals import Ints

MAX_ANCHORS_PER_STEP = 4
MIN_OPS_PER_STEP = 8

# Markers are taken from the one thread that has most, a host thread if there is any. Markers
# inside markers are dropped, and numbers that repeat are replaced.
_MARKED = f"""
CREATE TABLE found_steps AS
WITH markers AS (
    SELECT coalesce(rank, {NONE}) AS rank, pid, tid, kind, marked_step, start_ns, dur_ns, event_id,
        count(*) OVER (PARTITION BY rank, pid, tid) AS siblings
    FROM slices WHERE marks = 'step' AND dur_ns > 0
), chosen AS (
    FROM markers QUALIFY dense_rank() OVER (
        PARTITION BY rank ORDER BY kind = 'device_annotation', siblings DESC, pid, tid) = 1
), outer_ AS (
    FROM chosen QUALIFY coalesce(start_ns + dur_ns > max(start_ns + dur_ns) OVER (
        PARTITION BY rank ORDER BY start_ns, dur_ns DESC, event_id
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true)
)
SELECT rank,
    if(count(DISTINCT marked_step) FILTER (marked_step >= 0) OVER w = count(*) OVER w,
        marked_step, row_number() OVER (w ORDER BY start_ns) - 1) AS step,
    start_ns,
    least(dur_ns, lead(start_ns) OVER (w ORDER BY start_ns) - start_ns) AS dur_ns,
    'marker' AS origin
FROM outer_ WINDOW w AS (PARTITION BY rank)"""

_UNMARKED = f"""
SELECT coalesce(rank, {NONE}) AS rank, pid, tid FROM thread_roles
WHERE role = 'main' AND coalesce(rank, {NONE}) NOT IN (SELECT rank FROM found_steps)"""

_LOOP = """
SELECT label_id, start_ns, start_ns + dur_ns AS end_ns, kind = 'op' AS op,
    marks IS NOT DISTINCT FROM 'optimizer' AS optimizer,
    marks IS NOT DISTINCT FROM 'loader' AS loader
FROM slices
WHERE pid = {pid} AND tid = {tid} AND coalesce(rank, -1) = {rank} AND dur_ns IS NOT NULL
    AND (kind = 'op' OR marks IS NOT NULL)
ORDER BY start_ns, dur_ns DESC, event_id"""


def find_steps(db: Connection) -> None:
    """Create `found_steps`, in which an unstated rank is `NONE`."""
    db.execute(_MARKED)
    for thread in rows(db, _UNMARKED):
        origin, edges = _infer(**fetch(db, _LOOP.format(**thread)))
        if (count := len(edges) - 1) >= 2:
            found = {"step": np.arange(count), "start_ns": edges[:-1], "dur_ns": np.diff(edges)}
            insert(db, "found_steps", found | {"rank": np.full(count, thread["rank"])})
            db.execute(f"UPDATE found_steps SET origin = '{origin}' WHERE origin IS NULL")


def _infer(**loop: Ints) -> tuple[str, Ints]:
    """What the steps are inferred from, and their edges."""
    label, start, end = loop["label_id"], loop["start_ns"], loop["end_ns"]
    for origin in ("optimizer", "loader"):
        anchors = np.flatnonzero(loop[origin])
        if len(anchors) < 2:
            continue
        # Wrappers nest their markers, and a step may use several optimizers or loaders.
        reach = np.maximum.accumulate(end[anchors])
        anchors = anchors[np.append(True, start[anchors][1:] >= reach[:-1])]
        per_step = _cycle(np.diff(anchors) << 32 | label[anchors][1:])
        if origin == "optimizer":
            edges = np.append(start[0], end[anchors[per_step - 1 :: per_step]])
        else:
            edges = np.append(start[anchors[::per_step]], end.max())
        if len(edges := np.unique(edges)) > 2:
            return origin, edges
    ops = np.flatnonzero(loop["op"])
    period = _exact_period(label[ops])
    if period < MIN_OPS_PER_STEP:
        return "", start[:0]
    return "repetition", np.unique(np.append(start[ops[::period]], end[ops].max()))


def _cycle(values: Ints) -> int:
    """The short period with which `values` repeat, the first few aside; 1 if there is none."""
    for period in range(1, MAX_ANCHORS_PER_STEP + 1):
        settled = values[period:]  # The first step also creates the optimizer's state.
        if len(settled) > period and np.array_equal(settled[period:], settled[:-period]):
            return period
    return 1


def _exact_period(values: Ints) -> int:
    """The length of the shortest block of which `values` is two or more copies; 0 if none.

    Anything looser would take a model's layers for steps.
    """
    data = values.astype(np.int32).tobytes()
    offset = (data + data).find(data, 1)
    return offset // 4 if 0 < offset < len(data) and offset % 4 == 0 else 0
