-- title = "Operators that keep the host for long, although their work is the device's"
-- grain = "one row per call"
-- internal = true
-- reads = ["ops", "device_events"]
-- cached = true
-- params.tiny_op_ns = { default = 100000, doc = "Shorter calls are left out." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- event_id = "The call."

-- Solvers, and operators that move data to or from the host, may really compute there. A launch
-- is matched with the calls of its millisecond, which is cheaper than a join on ranges. Only a
-- call's last ten seconds are searched.
SELECT o.trace_id, o.event_id
FROM (
    SELECT trace_id, event_id, name, start_ns, start_ns + dur_ns AS end_ns,
        unnest(range(greatest(start_ns, end_ns - 10000000000) // 1000000, end_ns // 1000000 + 1)) AS ms
    FROM ops WHERE top_level AND dur_ns > $tiny_op_ns AND (name ^@ 'aten::' OR name ^@ 'triton_')
        AND NOT contains(name, 'linalg')
) o JOIN device_events e ON e.trace_id = o.trace_id AND e.launch_ns // 1000000 = ms
    AND e.launch_ns BETWEEN o.start_ns AND end_ns - 1 AND e.top_op = o.name
GROUP BY ALL HAVING bool_or(kind = 'kernel') AND count(*) FILTER (direction IN ('HtoD', 'DtoH')) = 0;
