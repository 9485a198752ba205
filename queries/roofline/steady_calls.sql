-- title = "The computing of the steady steps: kernels, or modelled operators where there is no device"
-- grain = "one row per kernel or call"
-- internal = true
-- reads = ["steady", "same_rank", "kernels", "ops", "coverage"]
-- [columns]
-- rank_id = "As in `windows`."
-- window_id = "Likewise."
-- trace_id = "Trace the row belongs to."
-- event_id = "The kernel or the call."
-- device = "Device index; NULL for the CPU."
-- stream = "Stream or queue, likewise."
-- start_ns = "Start."
-- dur_ns = "Length."
-- blocks = "Thread blocks of a kernel; NULL if not recorded."
-- kernel = "Its name; NULL for the CPU."
-- op = "The innermost operator that launched it, or the call's name."
-- op_id = "`event_id` of that operator."
-- top_op = "Operator that the program called; NULL for the CPU."
-- phase = "Phase of the step."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."

SELECT rank_id, window_id, trace_id, event_id, device, stream, start_ns, dur_ns, blocks, name AS kernel,
    op, op_id, top_op, phase, source_file, source_line, source_function, source_exact
FROM steady(kernels) WHERE NOT communication AND dur_ns >= 0
UNION ALL BY NAME
SELECT rank_id, window_id, trace_id, event_id, start_ns, dur_ns, name AS op, event_id AS op_id, phase,
    source_file, source_line, source_function, source_exact
FROM steady(ops) o SEMI JOIN (FROM coverage WHERE basis = 'host') h ON same_rank(o, h)
WHERE op_class IS NOT NULL AND phase IS DISTINCT FROM 'compile' AND dur_ns >= 0;
