-- title = "What is alive at the peak"
-- grain = "one row per device, origin, role, module, line and producer"
-- empty = "It needs memory events: use `dltoolkit record`, or profile with profile_memory=True."
-- reads = ["tensors"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device, as in `tensors`."
-- origin = "As in `tensors`: `earlier` was allocated before the recording."
-- role = "Role; NULL if unknown."
-- module = "Innermost module; NULL if unknown."
-- source_file = "File of the user's code that allocated them; NULL if unknown."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- producer = "Operator that allocated them."
-- tensors = "How many."
-- bytes = "Their size."
-- share = "Their part of the peak, from 0 to 1."

SELECT trace_id, rank, device, origin, role, module, source_file, source_line, source_function, source_exact,
    producer, count(*) AS tensors, sum(bytes)::BIGINT AS bytes,
    sum(bytes) / nullif(sum(sum(bytes)) OVER (PARTITION BY trace_id, rank, device), 0) AS share
FROM tensors WHERE live_at_peak
GROUP BY trace_id, rank, device, origin, role, module, source_file, source_line, source_function, source_exact, producer
ORDER BY 13 DESC, trace_id, rank, device, source_file, source_line, module, producer, role, origin;
