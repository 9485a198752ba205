-- title = "Time by kernel"
-- grain = "one row per trace, rank and kernel name"
-- reads = ["kernels"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- name = "Kernel name as recorded."
-- communication = "Whether it is a collective or a send."
-- calls = "Times that it ran."
-- total_ns = "Summed duration; overlap counts twice."
-- mean_ns = "Mean duration."
-- min_ns = "Shortest."
-- max_ns = "Longest."
-- share = "Of the rank's summed kernel time, from 0 to 1."

SELECT trace_id, rank, name, communication, count(*) AS calls, sum(dur_ns)::BIGINT AS total_ns,
    avg(dur_ns)::BIGINT AS mean_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns,
    total_ns / nullif(sum(sum(dur_ns)) OVER (PARTITION BY trace_id, rank), 0) AS share
FROM kernels GROUP BY trace_id, rank, name, communication
ORDER BY total_ns DESC, trace_id, rank, name;
