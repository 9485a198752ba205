-- title = "The steady steps of each rank"
-- grain = "one row per rank, over all its profiling cycles"
-- internal = true
-- reads = ["windows", "working_devices", "same_rank"]
-- cached = true
-- [columns]
-- rank_id = "As in `windows`."
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- steps = "Steady windows."
-- lanes = "Those windows, counted once for each working device. Sums over devices are divided by this."
-- mean_ns = "Their mean length."
-- median_ns = "Their median length."

SELECT rank_id, run_id, w.rank, count(*) AS steps, sum(coalesce(d.devices, 1))::BIGINT AS lanes,
    avg(dur_ns)::BIGINT AS mean_ns, median(dur_ns)::BIGINT AS median_ns
FROM windows w
LEFT JOIN (SELECT trace_id, rank, count(*) AS devices FROM working_devices GROUP BY ALL) d
    ON same_rank(d, w)
WHERE role = 'steady' GROUP BY ALL ORDER BY rank_id;
