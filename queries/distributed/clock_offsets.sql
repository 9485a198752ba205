-- title = "How far each rank's clock is ahead, judged by collectives ending together"
-- grain = "one row per rank with matched collectives"
-- reads = ["matched_collectives"]
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- collectives = "How many were compared."
-- offset_ns = "Median of its ends less those of the lowest rank."
-- spread_ns = "Median distance of the differences from that: the uncertainty."
-- last_arrivals = "Collectives that it joined last, once the clocks are aligned."
-- late_by_ns = "Median time by which it then followed the rank before it."

WITH differences AS (
    SELECT *, end_ns - arg_min(end_ns, rank) OVER (PARTITION BY run_id, step, position) AS ahead_ns
    FROM matched_collectives
), aligned AS (
    SELECT *, (median(ahead_ns) OVER (PARTITION BY run_id, rank))::BIGINT AS offset_ns
    FROM differences
), arrivals AS (
    SELECT *, lead(rank) OVER arrival IS NULL AS is_last,
        start_ns - offset_ns - lag(start_ns - offset_ns) OVER arrival AS behind_ns
    FROM aligned
    WINDOW arrival AS (PARTITION BY run_id, step, position ORDER BY start_ns - offset_ns, rank)
)
SELECT run_id, rank, count(*) AS collectives, offset_ns,
    median(abs(ahead_ns - offset_ns))::BIGINT AS spread_ns,
    count(*) FILTER (is_last) AS last_arrivals,
    (median(behind_ns) FILTER (is_last))::BIGINT AS late_by_ns
FROM arrivals GROUP BY ALL ORDER BY run_id, rank;
