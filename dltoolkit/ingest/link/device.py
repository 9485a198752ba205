"""Link device events to the runtime calls that started them.

The link is the correlation id, and the operator is the one around the call. An event's
`External id` is not used: in older traces it names an unrelated operator.
"""

from dltoolkit.database import Connection, scalar
from dltoolkit.ingest.link.classify import DEVICE_KINDS
from dltoolkit.schema import ATTRIBUTION

_FROM_LAUNCH = ", ".join(
    f"if(c.event_id IS NULL, w.{name}, coalesce(c.{name}, w.{name})) AS {name}"
    for name in ATTRIBUTION
    if name not in ("step", "phase")
)

_PAIRS = f"""
CREATE TABLE work AS
SELECT event_id, rank, kind, name, device, stream, start_ns, dur_ns, correlation, bytes, direction,
    coalesce(communication, false) AS communication, pageable, op, has_phase,
    {", ".join(ATTRIBUTION)}
FROM attributed WHERE kind IN {DEVICE_KINDS} AND NOT untimed;

CREATE TABLE api AS
SELECT event_id, rank, pid, tid, name, start_ns, dur_ns, correlation, call, op, op_id, top_op,
    op_copies, {", ".join(ATTRIBUTION)}
FROM attributed WHERE kind = 'runtime';

CREATE TABLE launchers AS
SELECT rank, correlation, min(event_id) AS launch_id, count(*) AS calls
FROM api WHERE correlation IS NOT NULL GROUP BY ALL;

CREATE TABLE pairs AS
SELECT w.event_id, l.launch_id, l.calls > 1 AS ambiguous
FROM work w JOIN launchers l
    ON l.correlation = w.correlation AND l.rank IS NOT DISTINCT FROM w.rank"""

# Where calls share an id, equally many events are paired with them in order. Otherwise each
# event goes to the last of the calls that began before it, or failing that to the first.
_DISAMBIGUATE = """
UPDATE pairs SET launch_id = chosen.launch_id
FROM (
    SELECT w.event_id, coalesce(
        if(w.total = c.total, c.event_id, NULL), before.event_id, c.event_id) AS launch_id
    FROM (SELECT *, row_number() OVER (w ORDER BY start_ns, event_id) AS n, count(*) OVER w AS total
          FROM work SEMI JOIN (FROM pairs WHERE ambiguous) USING (event_id)
          WINDOW w AS (PARTITION BY rank, correlation)) w
    LEFT JOIN (SELECT *, row_number() OVER (w ORDER BY start_ns, event_id) AS n,
                   count(*) OVER w AS total
               FROM api WINDOW w AS (PARTITION BY rank, correlation)) c
        ON c.correlation = w.correlation AND c.rank IS NOT DISTINCT FROM w.rank AND c.n = w.n
    ASOF LEFT JOIN api before ON before.correlation = w.correlation
        AND coalesce(before.rank, -1) = coalesce(w.rank, -1) AND w.start_ns >= before.start_ns
) chosen WHERE pairs.event_id = chosen.event_id AND chosen.launch_id IS NOT NULL"""

# Where other events have launches, one without was queued before the recording began: it
# belongs to no recorded step. A copy makes the host wait if its call is synchronous or its host
# memory is pageable. The wait counts as `copy` where moving data is the purpose, and as `sync`
# where an operator needs a value back.
_LINKED = f"""
CREATE TABLE device_work AS
SELECT w.* EXCLUDE (op, has_phase, {", ".join(ATTRIBUTION)}),
    c.event_id AS launch_id, c.start_ns AS launch_ns, c.dur_ns AS launch_dur_ns,
    coalesce(w.op, c.op) AS op, c.op_id, coalesce(w.op, c.top_op) AS top_op,
    if(EXISTS (FROM pairs), c.step, w.step) AS step, if(w.has_phase, w.phase, c.phase) AS phase,
    {_FROM_LAUNCH}
FROM work w LEFT JOIN pairs p USING (event_id) LEFT JOIN api c ON c.event_id = p.launch_id;

CREATE VIEW calls AS
SELECT c.*, coalesce(replace(call, 'blocking_', ''), 'other') AS kind,
    coalesce(d.device_events, 0) AS device_events,
    CASE WHEN call = 'sync' THEN if(op_copies, 'copy', 'sync')
        WHEN (call = 'blocking_copy' OR call = 'copy' AND d.pageable)
            AND coalesce(d.direction, '') NOT IN ('DtoD', 'PtoP')
        THEN if(d.direction = 'DtoH' AND op IS NOT NULL AND NOT op_copies, 'sync', 'copy')
    END AS blocks
FROM api c LEFT JOIN (
    SELECT launch_id, count(*) AS device_events, bool_or(pageable) AS pageable,
        min(direction) AS direction
    FROM device_work GROUP BY launch_id) d ON d.launch_id = c.event_id;

DROP TABLE work; DROP TABLE launchers"""


def link_launches(db: Connection) -> None:
    """Create `device_work`, `calls` and `pairs`."""
    db.execute(_PAIRS)
    if scalar(db, "SELECT bool_or(ambiguous) FROM pairs"):
        db.execute(_DISAMBIGUATE)
    db.execute(_LINKED)
