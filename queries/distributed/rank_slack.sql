-- title = "How long each rank waits in collectives for the one that sets the pace"
-- grain = "one row per rank, in runs with exposed communication"
-- reads = ["step_budget"]
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- exposed_ns = "Communication with no compute beside it, in a steady step."
-- slack_ns = "The part of that beyond the least on any rank. A rank could be this much slower at no cost."

SELECT run_id, rank, exposed_ns, exposed_ns - min(exposed_ns) OVER job AS slack_ns
FROM (
    SELECT run_id, rank,
        sum(if(cause IN ('communication', 'host-comm'), per_step_ns, 0))::BIGINT AS exposed_ns
    FROM step_budget GROUP BY ALL
)
WINDOW job AS (PARTITION BY run_id)
QUALIFY max(exposed_ns) OVER job > 0 ORDER BY run_id, rank;
