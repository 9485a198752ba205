-- title = "Kernels too short to repay their launch"
-- grain = "one row per trace, rank, operator and place"
-- reads = ["kernels"]
-- params.max_ns = { default = 5000, doc = "Longest kernel counted." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- top_op = "Operator that the program called."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- calls = "Short kernels."
-- total_ns = "Their summed duration."
-- launch_dur_ns = "Host time in their launch calls; a graph's call counts for each of its kernels."

SELECT trace_id, rank, top_op, source_file, source_line, source_function, source_exact,
    count(*) AS calls, sum(dur_ns)::BIGINT AS total_ns, sum(launch_dur_ns)::BIGINT AS launch_dur_ns
FROM kernels WHERE dur_ns <= $max_ns
GROUP BY ALL ORDER BY calls DESC, trace_id, rank, top_op, source_file, source_line;
