-- title = "Peak memory and net growth"
-- grain = "one row per trace, rank and device with any evidence"
-- reads = ["allocations", "tensors", "memory_snapshots"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device, as in `tensors`."
-- is_host = "It is the host's memory."
-- peak_bytes = "The most in use at once; NULL if the trace does not say."
-- basis = "`allocator`: its own total. `recording`: PyTorch's total on the CPU, which counts only what was allocated while it recorded. `state`: the total in a snapshot that has no history, which the true peak may exceed. `xla`: the plan of the largest program."
-- peak_ns = "When the peak was first reached; NULL for a plan."
-- uncounted_bytes = "Older tensors, alive throughout, that `dltoolkit record` found and the peak leaves out; less what it still counts from an earlier recording in the process."
-- total_bytes = "`peak_bytes` with those, which is the peak that reports give."
-- reserved_bytes = "The most that PyTorch's allocator held, its cache included."
-- net_growth_bytes = "Allocations less frees. On the CPU, frees of older blocks are not recorded."

WITH events AS (
    SELECT trace_id, rank, device, max(allocated_bytes) AS peak_bytes,
        arg_max(ts_ns, (allocated_bytes, -sequence)) FILTER (allocated_bytes IS NOT NULL) AS peak_ns,
        max(reserved_bytes) AS reserved_bytes,
        sum(if(kind = 'free', -bytes, bytes))::BIGINT AS net_growth_bytes
    FROM allocations WHERE kind <> 'failure' GROUP BY ALL
), others AS (
    SELECT trace_id, rank, device,
        (sum(bytes) FILTER (live_at_peak AND program_id IS NOT NULL))::BIGINT AS planned_bytes,
        if(device = 'cpu' AND bool_or(origin = 'census'), sum(CASE WHEN origin = 'earlier' THEN -bytes
            WHEN outlives THEN bytes ELSE 0 END), NULL)::BIGINT AS uncounted_bytes
    FROM tensors WHERE origin IN ('census', 'earlier') OR program_id IS NOT NULL GROUP BY trace_id, rank, device
    HAVING coalesce(planned_bytes, uncounted_bytes) IS NOT NULL
)
SELECT trace_id, rank, device, device ^@ 'cpu' AS is_host,
    coalesce(max(peak_bytes), max(planned_bytes)) AS peak_bytes,
    CASE WHEN count(peak_ns) > 0 THEN CASE WHEN device = 'cpu' THEN 'recording'
            WHEN (trace_id, device) IN (SELECT (trace_id, device) FROM memory_snapshots WHERE has_tensors AND events < 2)
            THEN 'state' ELSE 'allocator' END
        WHEN count(planned_bytes) > 0 THEN 'xla' END AS basis,
    max(peak_ns) AS peak_ns, max(uncounted_bytes) AS uncounted_bytes,
    coalesce(max(peak_bytes), max(planned_bytes)) + coalesce(max(uncounted_bytes), 0) AS total_bytes,
    max(reserved_bytes) AS reserved_bytes, max(net_growth_bytes) AS net_growth_bytes
FROM (FROM events UNION ALL BY NAME FROM others)
GROUP BY trace_id, rank, device ORDER BY is_host, 5 DESC NULLS LAST, trace_id, rank, device;
