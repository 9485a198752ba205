-- title = "Time by operator, without what ran while compiling"
-- grain = "one row per trace, rank and operator"
-- reads = ["work_items", "work_by"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- op = "Innermost operator; NULL for device work without one."
-- op_calls = "Operator calls."
-- host_ns = "Self time of the operators on the host."
-- device_calls = "Device events."
-- device_ns = "Summed time of the device events; overlap counts twice."

WITH work AS (FROM work_items WHERE phase IS DISTINCT FROM 'compile')
FROM work_by(work, ['op'])
ORDER BY device_ns DESC NULLS LAST, host_ns DESC, trace_id, rank, op;
