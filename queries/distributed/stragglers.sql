-- title = "The rank that the others wait for, and what that costs"
-- grain = "one row per run in which ranks wait for each other in steady steps"
-- reads = ["rank_steps"]
-- cached = true
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "The rank with the most blame."
-- steps = "Steady steps that several ranks recorded."
-- steps_late = "Those in which it was the slowest, or nearly."
-- blame_share = "The share of the waiting that fell in those, from 0 to 1."
-- late_ranks = "All ranks with three quarters of that blame or more; empty if the slowest changes."
-- wait_ns = "How much longer the median other rank sits in collectives than each step's slowest; the mean over the steps."
-- saving_ns = "As much of that as the slowest spent on more work. The rest is from starting late."

WITH steady AS (
    FROM rank_steps WHERE role = 'steady' QUALIFY count(*) OVER (PARTITION BY turn) > 1
), turns AS (
    SELECT turn, coalesce(median(wait_ns) FILTER (NOT slowest) - max(wait_ns) FILTER (slowest), 0) AS lead_ns,
        coalesce(max(busy_ns) FILTER (slowest) - median(busy_ns) FILTER (NOT slowest), 0) AS more_ns
    FROM steady GROUP BY turn
), ranks AS (
    SELECT run_id, rank, count(*) AS steps, count(*) FILTER (wait_ns * 4 < lead_ns) AS steps_late,
        sum(if(wait_ns * 4 < lead_ns, lead_ns, 0)) / sum(lead_ns) AS blame_share,
        sum(if(slowest, lead_ns, 0)) AS caused_ns, avg(lead_ns)::BIGINT AS wait_ns,
        greatest(least(avg(lead_ns), avg(more_ns)), 0)::BIGINT AS saving_ns
    FROM steady JOIN turns USING (turn) GROUP BY run_id, rank HAVING sum(lead_ns) > 0
)
SELECT run_id, rank, steps, steps_late, blame_share,
    list_sort(coalesce(list(rank) FILTER (blame_share >= 0.75) OVER (PARTITION BY run_id), [])) AS late_ranks,
    wait_ns, saving_ns
FROM ranks QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY blame_share DESC, caused_ns DESC, rank) = 1
ORDER BY run_id;
