-- title = "The cause that each stretch of the host's time has, if a device waits for it"
-- grain = "one row per span of `host_spans`"
-- internal = true
-- reads = ["host_spans", "slow_launchers"]
-- params.tiny_op_ns = { default = 100000, doc = "Longest operator that is mostly overhead." }
-- params.slow_call_ns = { default = 1000000, doc = "Shortest runtime call that counts as slow." }
-- params.set_up_ns = { default = 100000000, doc = "An allocation or free of device memory that takes this long sets a library up." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- step = "Step; NULL outside steps, or if there are none."
-- span_id = "As in `host_spans`, like the columns up to `source_exact`."
-- start_ns = "Start."
-- dur_ns = "Length."
-- activity = "What the host does."
-- event_id = "The host event that was running; NULL if none was."
-- name = "Its name."
-- event_dur_ns = "Its whole duration."
-- top_op = "Operator that the program called."
-- phase = "Phase of the step."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- brief_cause = "As in `idle_causes`, if the device's wait is short."
-- cause = "Likewise, if it is long."

SELECT trace_id, rank, step, span_id, start_ns, dur_ns, activity, event_id, name, event_dur_ns, top_op, phase,
    source_file, source_line, source_function, source_exact,
    CASE WHEN activity = 'communication' THEN 'host-comm'
        WHEN activity = 'runtime' AND event_dur_ns >= $slow_call_ns THEN 'driver'
        WHEN activity = 'alloc' AND event_dur_ns >= $set_up_ns AND NOT contains(name, 'Host') THEN 'driver'
        WHEN activity IN ('operator', 'python', 'runtime') THEN 'launch' ELSE activity END AS brief_cause,
    CASE WHEN brief_cause <> 'launch' OR activity = 'runtime' THEN brief_cause
        WHEN activity = 'python' THEN if(event_id IS NULL AND source_file IS NULL, 'unexplained', 'python')
        WHEN launches THEN if(in_library, 'driver', 'launch')
        WHEN event_dur_ns <= $tiny_op_ns THEN 'launch' ELSE 'cpu' END AS cause
FROM host_spans LEFT JOIN (SELECT *, true AS launches FROM slow_launchers) USING (trace_id, event_id);
