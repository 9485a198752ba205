"""The rows to export, on wall time and in the order in which they are written."""

from collections.abc import Collection, Iterator
from typing import Any

from dltoolkit.common.errors import QueryError
from dltoolkit.common.secrets import SUSPECT_JSON
from dltoolkit.db.database import literal
from dltoolkit.store.catalog import Catalog

BATCH_ROWS = 10_000

_DEVICE_KINDS = "('kernel', 'copy', 'memset')"
_SAME_RANK = "w.trace_id = e.trace_id AND w.rank IS NOT DISTINCT FROM e.rank"

# Some producers write a device record without timing as 0 long, at time 0. It has no place.
_EVENTS = f"FROM events WHERE kind NOT IN {_DEVICE_KINDS} OR start_ns <> 0 OR dur_ns <> 0"

# When the host was in each chosen step, and when the device ran what the step launched.
_WINDOWS = """
SELECT trace_id, rank, true AS on_host, start_ns, start_ns + dur_ns AS end_ns
FROM steps WHERE step IN {steps}
UNION ALL
SELECT trace_id, rank, false, min(start_ns), max(start_ns + dur_ns)
FROM device_events WHERE step IN {steps} GROUP BY trace_id, rank, step"""

# Python frames that were already open give the steps' work its source, and are cut to fit.
_EVENTS_OF_STEPS = f"""
WITH windows AS ({_WINDOWS})
SELECT e.* FROM events e SEMI JOIN (FROM device_events WHERE step IN {{steps}})
    USING (trace_id, event_id)
UNION ALL
SELECT e.* FROM events e SEMI JOIN windows w ON {_SAME_RANK}
    AND w.on_host = (kind <> 'device_annotation') AND e.start_ns < w.end_ns
    AND e.start_ns + if(kind = 'device_annotation', dur_ns - 1, 0) >= w.start_ns
WHERE kind NOT IN {_DEVICE_KINDS} AND kind <> 'python'
UNION ALL
SELECT e.* REPLACE (greatest(e.start_ns, w.start_ns) AS start_ns,
    least(e.start_ns + dur_ns, w.end_ns) - greatest(e.start_ns, w.start_ns) AS dur_ns)
FROM (
    SELECT e.* FROM events e SEMI JOIN windows w ON {_SAME_RANK} AND on_host
        AND e.start_ns < w.end_ns AND e.start_ns + greatest(dur_ns, 1) > w.start_ns
    WHERE kind = 'python'
) e JOIN (
    SELECT trace_id, rank, min(start_ns) AS start_ns, max(end_ns) AS end_ns
    FROM windows WHERE on_host GROUP BY ALL
) w ON {_SAME_RANK}"""

_COUNTERS_OF_STEPS = f"""
SELECT c.* FROM counters c SEMI JOIN ({_WINDOWS}) w
    ON w.trace_id = c.trace_id AND ts_ns >= w.start_ns AND ts_ns <= w.end_ns"""

_SLICES = """
WITH chosen AS ({events}), links AS (
    SELECT trace_id, from_id, to_id, row_number() OVER (ORDER BY trace_id, from_id, to_id) AS flow
    FROM flows f
    SEMI JOIN chosen a ON a.trace_id = f.trace_id AND a.event_id = from_id
    SEMI JOIN chosen b ON b.trace_id = f.trace_id AND b.event_id = to_id
    WHERE from_id <> to_id
), flow_ids AS (
    SELECT trace_id, event_id, list_sort(list(flow)) AS flow_ids
    FROM (SELECT trace_id, unnest([from_id, to_id]) AS event_id, flow FROM links) GROUP BY ALL
)
SELECT trace_id, e.rank, pid, tid, e.start_ns + coalesce(base_ns, 0) AS wall_ns, e.dur_ns, e.name,
    category, args::VARCHAR, regexp_matches(args, {suspect}), flow_ids, d.device, d.stream
FROM chosen e JOIN traces USING (trace_id) LEFT JOIN flow_ids USING (trace_id, event_id)
LEFT JOIN device_events d USING (trace_id, event_id)
ORDER BY wall_ns, e.dur_ns DESC NULLS FIRST, trace_id, event_id"""

_SAMPLES = """
SELECT trace_id, rank, pid, name, ts_ns + coalesce(base_ns, 0) AS wall_ns, value
FROM ({counters}) JOIN traces USING (trace_id)
WHERE ts_ns IS NOT NULL AND value IS NOT NULL ORDER BY wall_ns, trace_id, pid, name"""

_EARLIEST = """
SELECT min(first_ns + coalesce(base_ns, 0)) FROM traces JOIN (
    SELECT trace_id, min(start_ns) AS first_ns FROM events GROUP BY ALL
    UNION ALL SELECT trace_id, min(ts_ns) FROM counters GROUP BY ALL) USING (trace_id)"""


class Selection:
    def __init__(self, catalog: Catalog, steps: Collection[int] | None) -> None:
        self._catalog = catalog
        self._events, self._counters = _EVENTS, "FROM counters"
        self._windows = None
        if steps is not None:
            _check(catalog, steps)
            chosen = f"{literal(sorted(steps))}::BIGINT[]"
            self._events = _EVENTS_OF_STEPS.format(steps=chosen)
            self._counters = _COUNTERS_OF_STEPS.format(steps=chosen)
            self._windows = catalog.rows(_WINDOWS.format(steps=chosen))

    def earliest_ns(self) -> int:
        return int(self._catalog.scalar(_EARLIEST) or 0)

    def shows(self, trace_id: str, start_ns: int, dur_ns: int) -> bool:
        """Whether any of this stretch of a trace is in the chosen steps."""
        return self._windows is None or any(
            w["trace_id"] == trace_id
            and start_ns < w["end_ns"]
            and start_ns + max(dur_ns, 1) > w["start_ns"]
            for w in self._windows
        )

    def slices(self) -> Iterator[tuple[Any, ...]]:
        """By start; of those that start together, the outermost first."""
        return self._stream(_SLICES.format(events=self._events, suspect=literal(SUSPECT_JSON)))

    def samples(self) -> Iterator[tuple[Any, ...]]:
        return self._stream(_SAMPLES.format(counters=self._counters))

    def _stream(self, select: str) -> Iterator[tuple[Any, ...]]:
        with self._catalog.reading():
            self._catalog.prepare(select)
            result = self._catalog.db.execute(select)
            while rows := result.fetchmany(BATCH_ROWS):
                yield from rows


def _check(catalog: Catalog, steps: Collection[int]) -> None:
    known = [row["step"] for row in catalog.rows("SELECT DISTINCT step FROM steps ORDER BY step")]
    if not known:
        raise QueryError("The run has no steps to choose from. Export all of it.")
    if not steps or (unknown := sorted(set(steps) - set(known))):
        fault = f"The run has no step {unknown[0]}" if steps else "No step was chosen"
        raise QueryError(f"{fault}. Its steps go from {known[0]} to {known[-1]}.")
