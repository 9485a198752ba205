-- title = "The share of the work that is compiled"
-- grain = "one row per trace and rank"
-- reads = ["program_work", "runtime_calls"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- basis = "`device` if device time is counted, or `host` for operators' self time where there is none."
-- total_ns = "That time, without what ran while compiling."
-- compiled_ns = "The part in compiled graphs, their library calls included."
-- replayed_ns = "The part launched as CUDA or HIP graphs, compiled or not."
-- compiled_share = "Of the total, from 0 to 1."

WITH graphs AS (
    SELECT trace_id, event_id AS launch_id FROM runtime_calls WHERE name LIKE '%GraphLaunch%'
), work AS (
    SELECT trace_id, rank, if(device_ns IS NULL, 'host', 'device') AS basis,
        sum(coalesce(device_ns, host_ns))::BIGINT AS total_ns,
        sum(if(compiled, coalesce(device_ns, host_ns), 0))::BIGINT AS compiled_ns,
        sum(if(g.launch_id IS NULL, 0, device_ns))::BIGINT AS replayed_ns
    FROM program_work LEFT JOIN graphs g USING (trace_id, launch_id) GROUP BY ALL
)
SELECT *, compiled_ns / nullif(total_ns, 0) AS compiled_share FROM work
QUALIFY basis = min(basis) OVER (PARTITION BY trace_id, rank) ORDER BY rank, trace_id;
