-- title = "Bytes that a steady step moves between host, device and network"
-- grain = "one row per rank and route"
-- reads = ["device_events", "comm_calls", "rank_pace", "steady"]
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- route = "`host to device`, `device to host`, `within device`, `between devices`, `network` (collectives and sends), or `unknown`."
-- transfers_per_step = "Copies or collectives, as a mean over the steady steps."
-- bytes_per_step = "Their size, where recorded. For a collective: its payload."
-- per_step_ns = "Their summed duration. For a collective it includes waiting for other ranks."
-- bytes_per_s = "Over the transfers with both a size and a duration."

WITH transfers AS (
    SELECT trace_id, rank, step, bytes, dur_ns,
        CASE direction WHEN 'HtoD' THEN 'host to device' WHEN 'DtoH' THEN 'device to host'
            WHEN 'DtoD' THEN 'within device' WHEN 'PtoP' THEN 'between devices' ELSE 'unknown'
        END AS route
    FROM device_events WHERE kind = 'copy'
    UNION ALL
    SELECT trace_id, rank, step, bytes, dur_ns, 'network' FROM comm_calls
)
SELECT p.run_id, p.rank, route, count(*) / p.steps AS transfers_per_step,
    (sum(bytes) / p.steps)::BIGINT AS bytes_per_step, (sum(t.dur_ns) / p.steps)::BIGINT AS per_step_ns,
    sum(bytes) FILTER (t.dur_ns > 0) * 1e9 / nullif(sum(t.dur_ns) FILTER (bytes IS NOT NULL), 0)
        AS bytes_per_s
FROM steady(transfers) t JOIN rank_pace p USING (rank_id)
GROUP BY p.run_id, p.rank, route, p.steps
ORDER BY p.run_id, p.rank, per_step_ns DESC, route;
