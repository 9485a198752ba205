-- title = "What each graph break costs a steady step, at most"
-- grain = "one row per run, rank and place; one per region where the place is unknown"
-- internal = true
-- reads = ["graph_breaks", "rank_pace", "step_budget", "working_devices", "same_run_rank", "steady"]
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- source_file = "File of the user's code; NULL if unknown."
-- source_line = "The line at which tracing stopped."
-- source_function = "Function of that line."
-- region = "A region that it breaks."
-- effect = "`split`, or `eager` if the whole function is left uncompiled."
-- reason = "What the compiler could not trace; NULL without its log."
-- passes_per_step = "Times that a step goes through it."
-- host_ns = "Host time between the graphs, at most the time in which a device is not computing."
-- unfused_ns = "Time of the work that it keeps from being fused."
-- saving_ns = "The sum of those two."

WITH costs AS (
    SELECT p.run_id, p.rank, source_file, source_line, source_function, min(region) AS region,
        min(effect) AS effect, min(reason) AS reason, count(*) / p.steps AS passes_per_step,
        sum(host_ns) / p.steps AS between_ns, sum(unfused_ns) / p.lanes AS work_ns, p.mean_ns,
        bool_or(b.trace_id IN (SELECT trace_id FROM working_devices)) AS on_device
    FROM steady(graph_breaks) b JOIN rank_pace p USING (rank_id)
    GROUP BY p.run_id, p.rank, source_file, source_line, source_function,
        if(source_file IS NULL, region, NULL), p.steps, p.lanes, p.mean_ns
), bounded AS (
    SELECT c.* EXCLUDE (between_ns, work_ns, mean_ns, on_device),
        least(between_ns, mean_ns - coalesce(b.per_step_ns, 0))::BIGINT AS host_ns,
        least(work_ns, mean_ns - host_ns)::BIGINT AS unfused_ns
    FROM costs c LEFT JOIN step_budget b
        ON same_run_rank(b, c) AND b.cause = 'compute' AND on_device
)
SELECT *, host_ns + unfused_ns AS saving_ns FROM bounded
ORDER BY saving_ns DESC, run_id, rank, source_file, source_line, region;
