-- title = "When the host and the devices worked for each step"
-- grain = "one row per trace, rank, step and place"
-- internal = true
-- reads = ["host_spans", "device_events"]
-- cached = true
-- params.backlog_ns = { default = 1000000, doc = "Queue wait that shows unrecorded work." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- step = "Step; NULL outside steps, or if there are none."
-- place = "`host` or `device`. The last five columns are each for one of them."
-- start_ns = "First start."
-- end_ns = "Last end."
-- calls = "The host's spans in operators and runtime calls."
-- compiles = "The host compiled."
-- prepares = "It did nothing else."
-- work_ns = "Summed time of the device events, at most their span."
-- backlog = "The first of them sat in the queue, behind work that the file does not hold."

SELECT trace_id, rank, step, 'host' AS place, min(start_ns) AS start_ns, max(start_ns + dur_ns) AS end_ns,
    count(*) FILTER (activity IN ('operator', 'runtime')) AS calls,
    bool_or(activity = 'compile') AS compiles, bool_and(activity = 'compile') AS prepares
FROM host_spans GROUP BY trace_id, rank, step
UNION ALL BY NAME
SELECT trace_id, rank, step, 'device' AS place, min(start_ns) AS start_ns, max(start_ns + dur_ns) AS end_ns,
    least(sum(dur_ns), max(start_ns + dur_ns) - min(start_ns))::BIGINT AS work_ns,
    arg_min(start_ns - launch_ns - launch_dur_ns, start_ns) > $backlog_ns AS backlog
FROM device_events GROUP BY trace_id, rank, step;
