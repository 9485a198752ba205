-- title = "Bandwidth of collectives by size"
-- grain = "one row per run, kind of collective, group size and power of two of bytes"
-- reads = ["collectives"]
-- [columns]
-- run_id = "Run the row belongs to."
-- name = "As in `collectives`, such as `all_reduce`."
-- group_size = "Members; NULL if unknown."
-- up_to_bytes = "The power of two that the sizes round up to; NULL if they are unrecorded."
-- complete = "All members were matched, so waiting is left out. Otherwise the bandwidths are lower bounds."
-- collectives = "How many."
-- transfer_ns = "Median transfer time."
-- algorithm_gb_s = "Median of bytes over transfer time, in GB/s."
-- bus_gb_s = "That times 2(n-1)/n for an all-reduce, and (n-1)/n where each of n members keeps a share: comparable with the speed of a link."

WITH whole AS (
    -- The members of a broadcast may come and go at different times, so the slowest counts.
    SELECT run_id, name, max(group_size) AS n, max(bytes) AS size,
        coalesce(max(parts) = n, false) AS complete,
        if(name IN ('broadcast', 'reduce', 'gather', 'scatter'), max(coalesce(transfer_ns, dur_ns)),
            median(coalesce(transfer_ns, dur_ns))) AS took_ns
    FROM collectives GROUP BY run_id, collective_id, name
)
SELECT run_id, name, n AS group_size, try_cast(2 ** ceil(log2(greatest(size, 1))) + 0 * size AS BIGINT) AS up_to_bytes,
    complete, count(*) AS collectives, median(took_ns)::BIGINT AS transfer_ns,
    median(size / nullif(took_ns, 0)) AS algorithm_gb_s,
    algorithm_gb_s * CASE WHEN name = 'all_reduce' THEN 2 * (n - 1) / nullif(n, 0)
        WHEN name IN ('broadcast', 'reduce', 'send_recv') THEN 1
        WHEN name NOT IN ('barrier', 'unknown') THEN (n - 1) / nullif(n, 0) END AS bus_gb_s
FROM whole GROUP BY run_id, name, n, up_to_bytes, complete ORDER BY ALL;
