-- title = "Calls that made the host wait for the device"
-- grain = "one row per trace, rank, call and place"
-- reads = ["runtime_calls"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- reason = "`sync` or `copy`, as `runtime_calls.blocking`."
-- call = "The runtime call."
-- top_op = "Operator that the program called."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- calls = "How many."
-- total_ns = "Host time in them."
-- max_ns = "The longest."

SELECT trace_id, rank, blocking AS reason, name AS call, top_op, source_file, source_line,
    source_function, source_exact, count(*) AS calls, sum(dur_ns)::BIGINT AS total_ns,
    max(dur_ns) AS max_ns
FROM runtime_calls WHERE blocking IS NOT NULL
GROUP BY ALL ORDER BY total_ns DESC, trace_id, rank, call, top_op, source_file, source_line;
