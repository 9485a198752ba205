-- title = "What the computing of a steady step is made of, and how near each class comes to the hardware's limits"
-- grain = "one row per rank and class"
-- reads = ["busy_classes", "op_sites", "same_run_rank"]
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- work_class = "As `ops.op_class`, but from the kernels' names; or `optimizer`, or `other`."
-- number_type = "What two thirds of a class of contractions multiply in: `8-bit`, `16-bit`, `tf32`, `float32` or `float64`; NULL if the names do not say."
-- calls_per_step = "Kernels, or operators on a CPU, as a mean over the steady steps and the working devices."
-- per_step_ns = "Their time, likewise; overlap counts twice."
-- share = "Of the time of all classes, from 0 to 1."
-- sm_share = "Share of the multiprocessors that their blocks cover; NULL without grids."
-- roof_share = "The least time that the FLOPs and bytes of the class's operators need, over their time. NULL unless half of the class has shapes, a model and known limits."

WITH rated AS (
    -- A call that beats the limit on FLOPs has a model that does not fit it.
    SELECT run_id, rank, if(phase = 'optimizer' AND op_class = 'elementwise', 'optimizer', op_class) AS class,
        sum(per_step_ns) AS rated_ns, sum(least(floor_ns * calls_per_step, per_step_ns)) AS least_ns
    FROM op_sites WHERE floor_ns IS NOT NULL AND (calibrated
        OR coalesce(calls_per_step * flops / peak_flops_per_s * 1e9 <= per_step_ns, true))
    GROUP BY ALL
)
SELECT b.*, if(rated_ns BETWEEN b.per_step_ns / 2 AND b.per_step_ns * 2, least_ns / rated_ns, NULL) AS roof_share
FROM busy_classes b LEFT JOIN rated r ON same_run_rank(b, r) AND r.class = b.work_class
ORDER BY b.run_id, b.rank, b.per_step_ns DESC, b.work_class;
