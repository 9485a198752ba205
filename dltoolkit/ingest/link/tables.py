"""The stored tables as SELECTs over the results of linking. `schema` fixes their columns."""

from dltoolkit.ingest.link.arrays import NONE

_SELF = "if(dur_ns IS NULL, NULL, greatest(dur_ns - coalesce(children_ns, 0), 0)) AS self_ns"

TABLE_SELECTS = {
    "events": f"""
        SELECT raw.*, facts.* EXCLUDE (event_id), {_SELF}
        FROM raw_slices raw JOIN (
            SELECT event_id, rank, kind, parent_id, children_ns
            FROM fields JOIN linked USING (event_id) LEFT JOIN children USING (event_id)
        ) facts USING (event_id)""",
    "ops": f"""
        SELECT a.*, {_SELF},
            coalesce(d.device_ns, if(EXISTS (FROM pairs), 0, NULL)) AS device_ns
        FROM attributed a LEFT JOIN children USING (event_id)
        LEFT JOIN (SELECT op_id, sum(dur_ns) AS device_ns FROM device_work GROUP BY op_id) d
            ON d.op_id = a.event_id
        WHERE kind = 'op'""",
    "runtime_calls": "FROM calls",
    "device_events": "FROM device_work",
    "host_spans": f"""
        SELECT nullif(s.rank, {NONE}) AS rank, s.start_ns, s.dur_ns, nullif(s.step, {NONE}) AS step,
            coalesce(m.activity, 'python') AS activity, m.* EXCLUDE (rank, start_ns, activity)
        FROM spans s LEFT JOIN marks m ON m.event_id = s.event_id""",
    "flows": "FROM flows",
    "steps": f"""
        SELECT * REPLACE (nullif(rank, {NONE}) AS rank) FROM found_steps ORDER BY rank, start_ns""",
    "threads": "FROM thread_roles LEFT JOIN raw_threads USING (pid, tid) ORDER BY pid, tid",
    "counters": "FROM raw_counters",
    "devices": "FROM raw_devices",
    "hlo_modules": "FROM raw_hlo_modules",
}
