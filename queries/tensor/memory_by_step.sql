-- title = "Memory step by step"
-- grain = "one row per device and step"
-- reads = ["allocations", "tensors", "steps", "memory_snapshots", "same_rank"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device, as in `tensors`."
-- step = "Step. A recording's are its detailed ones, and a snapshot's are counted from 0."
-- allocated_bytes = "Size of its allocations."
-- net_bytes = "Those less its frees, and less the older tensors that `dltoolkit record` saw go."
-- peak_bytes = "The highest total in it; NULL in older traces."

SELECT trace_id, rank, device, step, sum(greatest(change, 0))::BIGINT AS allocated_bytes,
    sum(change)::BIGINT AS net_bytes, max(total) AS peak_bytes
FROM (
    SELECT trace_id, rank, device, step, if(kind = 'free', -bytes, bytes) AS change, allocated_bytes AS total
    FROM allocations WHERE kind <> 'failure'
    UNION ALL
    SELECT trace_id, rank, device, freed_step, -bytes, NULL FROM tensors WHERE origin = 'census' AND freed_ns IS NULL
    UNION ALL
    -- A step without events counts too. A recording's timed steps, which have none, do not.
    SELECT s.trace_id, s.rank, device, step, 0, NULL FROM steps s JOIN (
        SELECT DISTINCT trace_id, rank, device FROM allocations SEMI JOIN steps USING (trace_id, step)
        ANTI JOIN (FROM memory_snapshots WHERE has_tensors) USING (trace_id, device)
    ) a ON same_rank(a, s))
WHERE step IS NOT NULL GROUP BY ALL ORDER BY trace_id, rank, device, step;
