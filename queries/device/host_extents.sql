-- title = "How far the host's timeline reaches, for each window of a rank with devices"
-- grain = "one row per window"
-- internal = true
-- reads = ["windows", "host_spans", "working_devices", "same_rank"]
-- cached = true
-- [columns]
-- window_id = "Row of `windows`."
-- process = "A number for the trace and rank: their `hash`."
-- first_ns = "Start of the timeline; NULL if there is none."
-- last_ns = "Its end."
-- several = "Whether the rank has several working devices."

SELECT window_id, hash(w.trace_id, w.rank) AS process, first_ns, last_ns, devices > 1 AS several
FROM windows w
JOIN (SELECT trace_id, rank, count(*) AS devices FROM working_devices GROUP BY ALL) d
    ON same_rank(d, w)
LEFT JOIN (
    SELECT trace_id, rank, min(start_ns) AS first_ns, max(start_ns + dur_ns) AS last_ns
    FROM host_spans GROUP BY ALL
) h ON same_rank(h, w);
