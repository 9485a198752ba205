-- title = "Communication kernels of a steady step"
-- grain = "one row per rank, phase and place"
-- internal = true
-- reads = ["kernels", "rank_pace", "steady"]
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- phase = "Phase of the step."
-- top_op = "Operator that the program called."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- name = "The kernel that took longest."
-- calls_per_step = "How many run in a step, on each device."
-- per_step_ns = "Their summed duration, hidden or not."

SELECT p.run_id, p.rank, phase, top_op, source_file, source_line, source_function, source_exact,
    arg_max(name, k.dur_ns) AS name, count(*) / any_value(lanes) AS calls_per_step,
    (sum(k.dur_ns) / any_value(lanes))::BIGINT AS per_step_ns
FROM steady(kernels) k JOIN rank_pace p USING (rank_id)
WHERE communication
GROUP BY ALL ORDER BY per_step_ns DESC, p.rank, phase, top_op, source_file, source_line;
