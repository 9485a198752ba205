-- title = "Time by place in the user's code, eager and compiled"
-- grain = "one row per trace, rank and place; a place is one line, or the set of lines that a kernel fuses"
-- reads = ["program_work", "fusion_lines"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it; NULL for a set of lines."
-- source_function = "Function of that line; NULL if the set spans several."
-- source_exact = "False when the line only locates the function."
-- fused_lines = "The set, as in `model.py:14,18,19`. The time is theirs together, and is not in their own rows."
-- op_calls = "Operator calls."
-- host_ns = "Self time of the operators on the host."
-- device_calls = "Device events."
-- device_ns = "Summed time of the device events; overlap counts twice."

SELECT trace_id, rank, source_file, source_line, source_function,
    source_exact OR lines IS NOT NULL AND source_file IS NOT NULL AS source_exact, lines AS fused_lines,
    count(host_ns) AS op_calls, sum(host_ns)::BIGINT AS host_ns,
    count(device_ns) AS device_calls, sum(device_ns)::BIGINT AS device_ns
FROM program_work LEFT JOIN (FROM fusion_lines WHERE line_count > 1) USING (trace_id, fusion_id)
GROUP BY ALL
ORDER BY device_ns DESC NULLS LAST, host_ns DESC, trace_id, rank, source_file, source_line, fused_lines;
