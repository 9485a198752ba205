"""Bind the ends of arrows, known by thread and time, to events."""

from dltoolkit.database import Connection, scalar

# Most ends lie exactly where a slice starts, which a hash join finds.
_AT_STARTS = """
CREATE TABLE arrows AS
WITH starts AS MATERIALIZED (
    SELECT hash(pid, tid, start_ns) AS place, arg_min(event_id, coalesce(dur_ns, 0)) AS inner_id,
        arg_max(event_id, coalesce(dur_ns, 0)) AS outer_id
    FROM fields WHERE kind NOT IN ('memory', 'python', 'device_annotation') GROUP BY place
)
SELECT a.*, f.inner_id AS from_id, if(to_next, t.outer_id, t.inner_id) AS to_id
FROM raw_arrows a
LEFT JOIN starts f ON f.place = hash(from_pid, from_tid, from_ns)
LEFT JOIN starts t ON t.place = hash(to_pid, to_tid, to_ns)"""

# For the rest, take the last slice to start before the end and climb to one that is still open.
_AROUND = """
WITH RECURSIVE climb AS (
    SELECT a.arrow, a.ts, s.event_id, s.parent_id, s.start_ns + s.dur_ns AS end_ns
    FROM (SELECT rowid AS arrow, {end}_pid AS pid, {end}_tid AS tid, {end}_ns AS ts
          FROM arrows WHERE {end}_id IS NULL AND {enclosed}) a
    ASOF JOIN (SELECT pid, tid, start_ns, dur_ns, event_id, parent_id FROM nested
               QUALIFY row_number() OVER (
                   PARTITION BY pid, tid, start_ns ORDER BY dur_ns, event_id DESC) = 1) s
        ON a.pid = s.pid AND a.tid = s.tid AND a.ts >= s.start_ns
    UNION ALL
    SELECT c.arrow, c.ts, p.event_id, p.parent_id, p.start_ns + p.dur_ns
    FROM climb c JOIN nested p ON p.event_id = c.parent_id WHERE c.end_ns < c.ts
)
UPDATE arrows SET {end}_id = climb.event_id FROM climb
WHERE arrows.rowid = climb.arrow AND coalesce(climb.end_ns >= climb.ts, true)"""

_NEXT = """
UPDATE arrows SET to_id = found.event_id
FROM (
    SELECT a.arrow, s.event_id
    FROM (SELECT rowid AS arrow, * FROM arrows WHERE to_id IS NULL AND to_next) a
    ASOF JOIN (SELECT pid, tid, start_ns, arg_max(event_id, coalesce(dur_ns, 0)) AS event_id
               FROM fields GROUP BY ALL) s
        ON a.to_pid = s.pid AND a.to_tid = s.tid AND a.to_ns <= s.start_ns
) found WHERE arrows.rowid = found.arrow"""

_FLOWS = """
CREATE VIEW flows AS
SELECT from_id, to_id, category FROM arrows WHERE from_id IS NOT NULL AND to_id IS NOT NULL
UNION ALL FROM raw_flows"""


def bind_flows(db: Connection) -> None:
    """Create `flows`. An arrow with no event at one end links nothing, and is left out."""
    db.execute(_AT_STARTS)
    for unbound, statement in (
        ("from_id IS NULL", _AROUND.format(end="from", enclosed="true")),
        ("to_id IS NULL AND NOT to_next", _AROUND.format(end="to", enclosed="NOT to_next")),
        ("to_id IS NULL AND to_next", _NEXT),
    ):
        if scalar(db, f"SELECT bool_or({unbound}) FROM arrows"):
            db.execute(statement)
    db.execute(_FLOWS)
