-- title = "The program's own work, eager and compiled, without what ran while compiling"
-- grain = "one row per operator call or device event"
-- internal = true
-- reads = ["ops", "device_events", "compiled_events"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- event_id = "The operator call or device event."
-- launch_id = "Of a device event, `event_id` of the call that started it."
-- step = "Step; NULL outside steps, or if there are none."
-- phase = "Phase of the step."
-- module = "Innermost module around all of it; NULL if unattributed."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it; NULL for a kernel that fuses several."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function, or there is none."
-- compiled = "It is part of a compiled graph or program."
-- region = "As in `compiled_events`."
-- fusion_id = "Its rows of `fusion_sources`; NULL if it has none."
-- host_ns = "Self time of an operator call; NULL for a device event."
-- device_ns = "Duration of a device event; NULL for an operator call."

SELECT trace_id, rank, event_id, launch_id, step, phase, module, source_file, source_line,
    source_function, source_exact, c.event_id IS NOT NULL AS compiled, region, fusion_id, host_ns, device_ns
FROM (
    SELECT * EXCLUDE (device_ns), coalesce(self_ns, 0) AS host_ns FROM ops
    UNION ALL BY NAME SELECT *, dur_ns AS device_ns FROM device_events
) w LEFT JOIN compiled_events c USING (trace_id, event_id)
WHERE phase IS DISTINCT FROM 'compile';
