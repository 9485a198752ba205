-- title = "Operators that keep the host for long, although their work is the device's"
-- grain = "one row per call"
-- internal = true
-- reads = ["ops", "device_events"]
-- cached = true
-- params.tiny_op_ns = { default = 100000, doc = "Shorter calls are left out." }
-- params.slow_call_ns = { default = 1000000, doc = "Shortest call that counts as slow." }
-- params.held_up_ns = { default = 5000000, doc = "Any call can lose its core for this long." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- event_id = "The call."
-- in_library = "It is slow, and its library is the likely reason: it is very slow, or the same call has not yet been quick."

-- Solvers, and operators that move data to or from the host, may really compute there. A launch
-- is matched with the calls of its millisecond, which is cheaper than a join on ranges. Only a
-- call's last ten seconds are searched.
WITH quick AS (
    SELECT trace_id, name, input_dims, min(start_ns) AS first_ns FROM ops
    WHERE top_level AND dur_ns < $slow_call_ns GROUP BY ALL
)
SELECT o.trace_id, o.event_id, o.in_library
FROM (
    SELECT c.trace_id, event_id, c.name, start_ns, start_ns + dur_ns AS end_ns,
        dur_ns >= if(first_ns < start_ns, $held_up_ns, $slow_call_ns) AS in_library,
        unnest(range(greatest(start_ns, end_ns - 10000000000) // 1000000, end_ns // 1000000 + 1)) AS ms
    FROM ops c LEFT JOIN quick q ON q.trace_id = c.trace_id AND q.name = c.name
        AND q.input_dims IS NOT DISTINCT FROM c.input_dims
    WHERE top_level AND dur_ns > $tiny_op_ns AND (c.name ^@ 'aten::' OR c.name ^@ 'triton_')
        AND NOT contains(c.name, 'linalg')
) o JOIN device_events e ON e.trace_id = o.trace_id AND e.launch_ns // 1000000 = ms
    AND e.launch_ns BETWEEN o.start_ns AND end_ns - 1 AND e.top_op = o.name
GROUP BY ALL HAVING bool_or(kind = 'kernel') AND count(*) FILTER (direction IN ('HtoD', 'DtoH')) = 0;
