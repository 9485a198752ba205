-- title = "What is alive at the peak, by role"
-- grain = "one row per device and role"
-- empty = "It needs memory events: use `dltoolkit record`, or profile with profile_memory=True."
-- reads = ["memory_at_peak"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device, as in `tensors`."
-- role = "Role; NULL if unknown."
-- tensors = "How many."
-- bytes = "Their size."
-- share = "Their part of the peak, from 0 to 1."

SELECT trace_id, rank, device, role, sum(tensors)::BIGINT AS tensors, sum(bytes)::BIGINT AS bytes, sum(share) AS share
FROM memory_at_peak GROUP BY ALL ORDER BY 6 DESC, trace_id, rank, device, role;
