-- title = "Where a steady step's time goes"
-- grain = "one row per rank and cause; a rank's rows add up to its mean step"
-- reads = ["window_costs", "windows", "rank_pace"]
-- cached = true
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- cause = "`compute`, `communication`, `memory` (only copies or memsets), or one of `idle_causes`."
-- per_step_ns = "Mean over the steady steps and the working devices."
-- share = "Of the mean step, from 0 to 1."
-- steps_hit = "Steady steps in which it took a hundredth of the step or more."
-- steps = "All steady steps."

SELECT p.run_id, p.rank, cause, (sum(cost_ns) / lanes)::BIGINT AS per_step_ns,
    sum(cost_ns) / lanes / mean_ns AS share, count(*) FILTER (cost_ns * 100 >= w.dur_ns) AS steps_hit,
    p.steps
FROM (SELECT window_id, cause, sum(dur_ns) AS cost_ns FROM window_costs GROUP BY ALL)
JOIN windows w USING (window_id) JOIN rank_pace p USING (rank_id)
WHERE role = 'steady' GROUP BY p.run_id, p.rank, cause, lanes, mean_ns, p.steps
ORDER BY p.run_id, p.rank, per_step_ns DESC, cause;
