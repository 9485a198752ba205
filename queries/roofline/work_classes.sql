-- title = "FLOPs, bytes and time of a steady step, by the kind of work"
-- grain = "one row per rank and class"
-- reads = ["op_sites", "steady_work", "is_contraction"]
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- class = "`contraction` (with solvers and FFTs), `normalization` (with reductions), `elementwise` (with copies, gathers and fused kernels) or `unmodelled`."
-- per_step_ns = "Time on the device, or in operators on a CPU."
-- time_share = "Of all that time."
-- modelled_ns = "The part of the time whose FLOPs and bytes are known."
-- flops_per_step = "Modelled FLOPs; NULL without shapes."
-- flops_share = "Of all modelled FLOPs."
-- bytes_per_step = "Least bytes; NULL without shapes."
-- bytes_share = "Of all modelled bytes."

WITH classes AS (
    SELECT run_id, rank,
        CASE WHEN is_contraction(op_class) OR op_class IN ('solver', 'fft') THEN 'contraction'
            WHEN op_class IN ('normalization', 'reduction') THEN 'normalization'
            ELSE 'elementwise' END AS class,
        sum(per_step_ns) AS time_ns,
        sum(per_step_ns) FILTER (flops IS NOT NULL AND bytes IS NOT NULL) AS known_ns,
        sum(flops * calls_per_step) AS flops, sum(bytes * calls_per_step) AS bytes
    FROM op_sites GROUP BY ALL
), rest AS (
    SELECT run_id, rank, 'unmodelled' AS class, sum(ns) AS time_ns
    FROM (SELECT run_id, rank, work_ns AS ns FROM steady_work
          UNION ALL SELECT run_id, rank, -time_ns FROM classes)
    GROUP BY ALL HAVING sum(ns) * 10000 > max(ns)  -- Less is rounding.
)
SELECT run_id, rank, class, time_ns::BIGINT AS per_step_ns,
    time_ns / nullif(sum(time_ns) OVER whole, 0) AS time_share,
    coalesce(known_ns, 0)::BIGINT AS modelled_ns,
    flops AS flops_per_step, flops / nullif(sum(flops) OVER whole, 0) AS flops_share,
    bytes AS bytes_per_step, bytes / nullif(sum(bytes) OVER whole, 0) AS bytes_share
FROM (FROM classes UNION ALL BY NAME FROM rest)
WINDOW whole AS (PARTITION BY run_id, rank) ORDER BY run_id, rank, per_step_ns DESC, class;
