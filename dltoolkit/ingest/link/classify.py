"""Apply a dialect: `labels` says what each name means, and `slices` refers to it."""

from dltoolkit.database import conform, literal
from dltoolkit.ingest.dialects.base import FIELDS, LABELS, Dialect
from dltoolkit.ingest.stage import Stage

DEVICE_KINDS = "('kernel', 'copy', 'memset')"

# A device record at time 0 with no length has no timing, and must not stretch the trace.
_FIELDS = f"""
CREATE TABLE fields AS
SELECT * REPLACE (coalesce(rank, {{rank}}) AS rank, coalesce(pid, 0) AS pid,
        coalesce(tid, 0) AS tid, coalesce(backward, false) AS backward),
    kind IN {DEVICE_KINDS} AND (dur_ns IS NULL OR start_ns = 0 AND dur_ns = 0) AS untimed,
    hash(kind, name, detail) AS label_key
FROM ({{fields}});

CREATE TABLE names AS
SELECT (row_number() OVER (ORDER BY label_key))::INTEGER AS label_id, *
FROM (SELECT label_key, any_value(kind) AS kind, any_value(name) AS name,
        any_value(detail) AS detail FROM fields GROUP BY label_key)"""

_SLICES = """
CREATE TABLE labels AS SELECT l.*, n.kind, n.name, n.label_key
FROM ({labels}) l JOIN names n USING (label_id);

CREATE VIEW slices AS
SELECT f.* EXCLUDE (step, detail), l.* EXCLUDE (kind, name, label_key, step),
    coalesce(f.step, l.step) AS marked_step
FROM fields f JOIN labels l USING (label_key)"""

# The main thread runs the loop. Workers run its backward pass, launch a fair share of its
# kernels or, where there is no device, run a fair share of its operators.
_THREAD_ROLES = f"""
CREATE TABLE thread_roles AS
WITH counts AS (
    SELECT rank, pid, tid,
        count(*) FILTER (marks IS NOT NULL AND kind <> 'device_annotation') AS markers,
        count(*) FILTER (kind = 'op') AS ops,
        count(*) FILTER (backward) AS nodes,
        count(*) FILTER (call = 'launch') AS launches,
        count(*) FILTER (kind IN {DEVICE_KINDS}) AS device_events,
        coalesce(sum(dur_ns) FILTER (primitive), 0) AS op_ns
    FROM slices GROUP BY ALL
)
SELECT rank, pid, tid, CASE
    WHEN markers + ops + launches = 0 THEN NULL
    WHEN row_number() OVER (w ORDER BY markers DESC, ops > 0 AND nodes = 0 DESC,
        launches DESC, ops DESC, pid, tid) = 1 THEN 'main'
    WHEN nodes > 0 OR launches * 20 > sum(launches) OVER w
        OR sum(device_events) OVER w = 0 AND op_ns * 20 > sum(op_ns) OVER w THEN 'worker'
    END AS role
FROM counts WINDOW w AS (PARTITION BY rank)"""


def classify(stage: Stage, dialect: Dialect) -> None:
    db = stage.db
    fields = conform(db, dialect.fields(stage), FIELDS)
    db.execute(_FIELDS.format(rank=literal(stage.header.rank), fields=fields))
    db.execute(_SLICES.format(labels=conform(db, dialect.labels(stage), LABELS)))
    db.execute(_THREAD_ROLES)
