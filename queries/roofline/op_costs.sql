-- title = "Each modelled call with the time that its work took"
-- grain = "one row per call with a class: on the device if the rank used one, else on the CPU"
-- reads = ["ops", "device_events", "kernel_costs", "coverage", "same_rank"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- event_id = "The `cost_id` of `ops` or `kernel_costs`."
-- step = "Step; NULL outside steps, or if there are none."
-- phase = "Phase of the step."
-- op = "Operator or HLO op."
-- op_class = "As in `ops`."
-- dtype = "Number type; NULL without shapes."
-- input_dims = "Input shapes, likewise."
-- flops = "Modelled FLOPs, likewise."
-- bytes = "Least bytes read and written, likewise."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- device = "Device index; NULL for the CPU."
-- time_ns = "Its kernels, memsets and copies within the device; on a CPU, its duration."
-- kernels = "How many of those; 0 on a CPU."
-- tf32 = "A kernel's name says that it multiplies in TF32."

WITH tf32_names AS MATERIALIZED (
    -- The aggregate keeps the pattern from being matched for every launch.
    SELECT min(name) FROM device_events GROUP BY name
    HAVING regexp_matches(min(name), '(?i)[tx]f32|tensorop_s1688|_s1688gemm|_S_MX_')
), work AS NOT MATERIALIZED (
    SELECT *, name IN (FROM tf32_names) AS tf32
    FROM device_events WHERE NOT communication AND (kind <> 'copy' OR direction = 'DtoD')
), calls AS NOT MATERIALIZED (
    SELECT trace_id, rank, event_id, step, phase, name AS op, op_class, dtype, input_dims, flops,
        bytes, source_file, source_line, source_function, source_exact, dur_ns
    FROM ops WHERE op_class IS NOT NULL AND phase IS DISTINCT FROM 'compile'
)
SELECT * EXCLUDE (dur_ns) FROM calls JOIN (
    SELECT w.trace_id, cost_id AS event_id, min(device) AS device, sum(w.dur_ns)::BIGINT AS time_ns,
        count(*) AS kernels, bool_or(tf32) AS tf32
    FROM work w JOIN ops o ON o.trace_id = w.trace_id AND o.event_id = w.op_id GROUP BY ALL
) USING (trace_id, event_id)
UNION ALL
SELECT c.* EXCLUDE (dur_ns), NULL, dur_ns, 0, false FROM calls c
SEMI JOIN (FROM coverage WHERE basis = 'host') h ON same_rank(h, c)
WHERE dur_ns IS NOT NULL
UNION ALL
SELECT trace_id, rank, cost_id, min(step), min(phase), op, op_class, dtype, input_dims, flops, k.bytes,
    source_file, source_line, source_function, source_exact, device, sum(dur_ns)::BIGINT, count(*),
    bool_or(tf32)
FROM kernel_costs k JOIN work USING (trace_id, event_id) GROUP BY ALL;
