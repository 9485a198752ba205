-- title = "The code behind each cause, in a steady step"
-- grain = "one row per rank, cause and place"
-- reads = ["window_costs", "windows", "rank_pace"]
-- cached = true
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- cause = "As in `step_budget`."
-- name = "The host event that was running, for the causes that are rare."
-- top_op = "Operator that the program called."
-- phase = "Phase of the step."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- per_step_ns = "Mean over the steady steps and the working devices."
-- pieces_per_step = "Stretches in a step, likewise."
-- longest_ns = "The longest stretch."

SELECT p.run_id, p.rank, cause, name, top_op, phase, source_file, source_line, source_function, source_exact,
    (sum(c.dur_ns) / any_value(lanes))::BIGINT AS per_step_ns,
    sum(pieces) / any_value(lanes) AS pieces_per_step, max(longest_ns) AS longest_ns
FROM window_costs c JOIN windows w USING (window_id)
JOIN rank_pace p USING (rank_id)
WHERE role = 'steady' GROUP BY ALL ORDER BY per_step_ns DESC, p.rank, cause, name, top_op, source_file, source_line;
