-- title = "Time by place in the user's code"
-- grain = "one row per trace, rank and place"
-- reads = ["work_items"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- op_calls = "Operator calls."
-- host_ns = "Self time of the operators on the host."
-- device_calls = "Device events."
-- device_ns = "Summed time of the device events; overlap counts twice."

SELECT trace_id, rank, source_file, source_line, source_function, source_exact,
    count(host_ns) AS op_calls, sum(host_ns)::BIGINT AS host_ns,
    count(device_ns) AS device_calls, sum(device_ns)::BIGINT AS device_ns
FROM work_items GROUP BY ALL
ORDER BY device_ns DESC NULLS LAST, host_ns DESC, trace_id, rank, source_file, source_line;
