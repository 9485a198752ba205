-- title = "Memory by the line that allocates it"
-- grain = "one row per device and line"
-- empty = "It needs memory events: use `dltoolkit record`, or profile with profile_memory=True."
-- reads = ["tensors"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device, as in `tensors`."
-- source_file = "File of the user's code that allocated them; NULL if unknown."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- tensors = "Storages that it made in the whole recording, or in one run of each XLA program."
-- allocated_bytes = "Their size."
-- peak_bytes = "The size of those alive at the peak; NULL if the peak is unknown."
-- kept_bytes = "The size of those alive at the end; NULL if unknown."

SELECT trace_id, rank, device, source_file, source_line, source_function, source_exact,
    count(*) FILTER (is_made) AS tensors, sum(bytes * is_made::INTEGER)::BIGINT AS allocated_bytes,
    sum(bytes * live_at_peak::INTEGER)::BIGINT AS peak_bytes,
    sum(bytes * (outlives AND is_made)::INTEGER)::BIGINT AS kept_bytes
FROM (
    SELECT *, origin IN ('allocation', 'dataflow')
        OR origin = 'xla' AND coalesce(program_part, '') NOT IN ('argument', 'alias') AS is_made
    FROM tensors)
GROUP BY ALL
ORDER BY peak_bytes DESC NULLS LAST, allocated_bytes DESC, trace_id, rank, device, source_file, source_line;
