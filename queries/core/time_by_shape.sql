-- title = "Time by operator and input shapes, without what ran while compiling"
-- grain = "one row per trace, rank, operator, shapes and types"
-- reads = ["ops"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- op = "Operator."
-- input_dims = "Input shapes; NULL unless recorded with `record_shapes=True`."
-- input_types = "Input types, likewise."
-- op_calls = "Operator calls."
-- host_ns = "Self time of the operators on the host."
-- device_ns = "Summed time of the device events that these calls launched themselves."

SELECT trace_id, rank, name AS op, input_dims, input_types, count(*) AS op_calls,
    sum(self_ns)::BIGINT AS host_ns, sum(device_ns)::BIGINT AS device_ns
FROM ops WHERE phase IS DISTINCT FROM 'compile' GROUP BY ALL
ORDER BY device_ns DESC NULLS LAST, host_ns DESC, trace_id, rank, op, input_dims;
