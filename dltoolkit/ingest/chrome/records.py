"""Sort Chrome records into the staged tables, by phase."""

import itertools

from dltoolkit.database import literal, read_parquet
from dltoolkit.ingest.chrome.convert import Part
from dltoolkit.ingest.stage import Stage

# An event's id is its position in the file.
_RECORDS = """
CREATE MACRO label_id(label) AS if(label IS NULL, 0, -2 - (hash(label) >> 12)::BIGINT);
CREATE VIEW records AS
SELECT {offsets}[part + 1] + position AS event_id, * EXCLUDE (part, position),
    coalesce(pid_number, label_id(pid_label)) AS pid,
    coalesce(tid_number, label_id(tid_label)) AS tid
FROM {files}"""

_SLICES = """
SELECT event_id, pid, tid, name, cat AS category, ts_ns AS start_ns, args,
    CASE WHEN ph <> 'X' THEN 0
         WHEN dur_ns BETWEEN 0 AND 9223372036854775807 - greatest(ts_ns, 0) THEN dur_ns
    END AS dur_ns
FROM records WHERE ph IN ('X', 'i', 'I') AND ts_ns IS NOT NULL"""

_ARROWS = """
SELECT s.pid AS from_pid, s.tid AS from_tid, s.ts_ns AS from_ns, f.pid AS to_pid, f.tid AS to_tid,
    f.ts_ns AS to_ns, f.bp IS DISTINCT FROM 'e' AS to_next, s.cat AS category
FROM (FROM records WHERE ph = 's') s JOIN (FROM records WHERE ph = 'f') f
    ON s.id = f.id AND s.cat IS NOT DISTINCT FROM f.cat"""

_THREADS = """
CREATE TABLE named_threads AS
WITH seen AS (
    SELECT pid, tid, any_value(pid_label) AS pid_label, any_value(tid_label) AS tid_label
    FROM records WHERE ph IN ('X', 'i', 'I') GROUP BY ALL
), names AS MATERIALIZED (
    SELECT name AS key, pid, if(name = 'thread_name', tid, NULL) AS tid,
        arg_max(args ->> 'name', event_id) AS text
    FROM records WHERE ph = 'M' AND name IN ('process_name', 'thread_name') GROUP BY ALL
)
SELECT s.pid, s.tid, coalesce(p.text, s.pid_label) AS process_name,
    coalesce(t.text, s.tid_label) AS thread_name
FROM seen s
LEFT JOIN (FROM names WHERE key = 'process_name') p ON p.pid = s.pid
LEFT JOIN (FROM names WHERE key = 'thread_name') t ON t.pid = s.pid AND t.tid = s.tid"""


def stage_records(parts: list[Part], stage: Stage) -> None:
    counts = [0] * (parts[-1].number + 1)
    for part in parts:
        counts[part.number] = part.records
    offsets = literal(list(itertools.accumulate(counts, initial=0)))
    stage.db.execute(_RECORDS.format(offsets=offsets, files=read_parquet(p.path for p in parts)))
    stage.db.execute(_THREADS)
    stage.add_select("raw_slices", _SLICES)
    stage.add_select("raw_arrows", _ARROWS)
    stage.add_select("raw_threads", "FROM named_threads")
