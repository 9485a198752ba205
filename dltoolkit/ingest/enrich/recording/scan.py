"""A job that is one compiled loop: its turns are the steps."""

from typing import Any

from dltoolkit.db.database import Connection, rows
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.enrich.recording.join import ATTRIBUTED
from dltoolkit.store.notes import Scan

LEAST_TURNS = 3
MAX_STEPS = 200  # Later turns are like them, and would only slow the analysis.
ANY_TURNS = 1 << 62
NEARER_RATIO = 1.5
MAIN_SHARE = 0.5  # Of all operators' time. A loop with less was not the job.

NO_STEPS = (
    "No steps were found, so the times include set-up. "
    "If there is a loop, name its step with --step."
)

# The work that runs once in each turn. Where the profiler stopped early, that has the most usual
# count of what was still running in the later half; some ran once less than the rest.
_STARTS = """
CREATE OR REPLACE TABLE turns AS
WITH everything AS (
    SELECT name, start_ns, dur_ns, device FROM {device_events}
    UNION ALL BY NAME
    SELECT name, start_ns, dur_ns FROM {ops} WHERE NOT EXISTS (FROM {device_events})
), work AS (
    -- The set-up may have operators of the same names. A loop that was cut is the last work.
    FROM everything WHERE start_ns >= coalesce((
        SELECT max(start_ns) FROM {host_spans} WHERE activity = 'compile' AND start_ns < (
            SELECT if({is_cut}, max(start_ns), median(start_ns)) FROM everything)), start_ns)
), inner_loops AS (
    SELECT start_ns, max(start_ns + dur_ns) OVER (ORDER BY start_ns) AS end_ns FROM (
        FROM work WHERE name ^@ 'while' QUALIFY count(*) OVER (PARTITION BY name) >= {least})
), inner_work AS (
    -- Other work may now and then run beside such a loop.
    SELECT w.name FROM work w ASOF LEFT JOIN inner_loops l ON w.start_ns > l.start_ns
    GROUP BY ALL HAVING 2 * count(*) FILTER (w.start_ns + w.dur_ns <= l.end_ns) > count(*)
), counted AS (
    SELECT name, device, count(*) AS calls, min(start_ns) AS first_ns
    FROM work ANTI JOIN inner_work USING (name)
    GROUP BY ALL HAVING calls BETWEEN {least} AND {turns} AND (calls = {turns} OR {is_cut}
        AND max(start_ns) >= (SELECT (min(start_ns) + max(start_ns)) // 2 FROM work))
), leader AS (
    FROM counted WHERE calls >= (SELECT mode(calls) FROM counted) - 1 ORDER BY first_ns LIMIT 1
)
SELECT row_number() OVER in_order - 1 AS step, start_ns,
    lead(start_ns) OVER in_order - start_ns AS dur_ns
FROM work w JOIN leader l ON l.name = w.name AND l.device IS NOT DISTINCT FROM w.device
WINDOW in_order AS (ORDER BY start_ns)"""

_SEEN = """
SELECT count(*) AS turns, min(start_ns) AS from_ns, max(start_ns) AS to_ns,
    (SELECT sum(dur_ns) FILTER (start_ns BETWEEN (SELECT min(start_ns) FROM turns)
        AND (SELECT max(start_ns) FROM turns)) / sum(dur_ns) FROM ({busy})) AS share
FROM turns"""

_STEPPED = """
SELECT t.* REPLACE (if(t.start_ns < s.start_ns + s.dur_ns, s.step, NULL) AS step)
FROM {table} t ASOF LEFT JOIN kept s ON t.start_ns >= s.start_ns ORDER BY {order}"""


def make_steps(run: Linked, db: Connection, trace_id: str, scan: Scan) -> dict[str, Any] | None:
    """Gives the keys for the trace's metadata; None if the loop's turns are not in the trace."""
    tables = {name: run.table(trace_id, name) for name in (*ATTRIBUTED, "host_spans", "traces")}
    is_cut = scan.profiled_ns is not None
    most, is_open = scan.turns or ANY_TURNS, is_cut or not scan.turns
    db.execute(_STARTS.format(**tables, least=LEAST_TURNS, turns=most, is_cut=is_open))
    busy = (
        f"SELECT start_ns, dur_ns FROM {tables['host_spans']} WHERE activity = 'operator' "
        f"UNION ALL SELECT start_ns, dur_ns FROM {tables['device_events']}"
    )
    seen = rows(db, _SEEN.format(busy=busy))[0]
    share = seen["share"] or 0
    if seen["turns"] < LEAST_TURNS:
        return None
    seen_ns = (seen["to_ns"] - seen["from_ns"]) / (seen["turns"] - 1)
    # A profiler only lengthens turns, so a loop of unknown length made at least so many.
    turns = scan.turns or max(seen["turns"], int((scan.ns or 0) / max(seen_ns, 1)) * is_cut)
    whole = share * turns / seen["turns"]  # With the turns that were not profiled.
    if whole < MAIN_SHARE * (whole + 1 - share):
        return None
    db.execute(
        f"CREATE OR REPLACE TABLE kept AS FROM turns WHERE dur_ns > 0 AND step < {MAX_STEPS}"
    )
    steps = f"SELECT kept.*, rank, 'scan' AS origin FROM kept, {tables['traces']} ORDER BY step"
    run.replace(db, trace_id, "steps", steps)
    for name in (*ATTRIBUTED, "host_spans"):
        order = "span_id" if name == "host_spans" else "t.start_ns, event_id"
        run.replace(db, trace_id, name, _STEPPED.format(table=tables[name], order=order))

    found: dict[str, Any] = {"scan_turns": turns, "is_open_ended": not scan.turns}
    left = scan.turns - seen["turns"]
    if scan.ns and is_cut and left >= seen["turns"]:
        step_ns = (scan.ns - (scan.profiled_ns or 0)) // left
        # Otherwise that includes the profiler's time, but may still be far nearer than its turns.
        if scan.profiled_ns or NEARER_RATIO * step_ns < seen_ns:
            found["pace"] = {"step_ns": step_ns, "samples_ns": [step_ns]}
    return found
