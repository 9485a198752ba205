-- title = "Three measures of how well a steady step uses its device"
-- grain = "one row per rank that used a device"
-- reads = ["steady_work", "rank_pace", "op_sites", "device_specs", "coverage", "same_run_rank"]
-- cached = true
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- model = "As in `device_specs`; NULL if the device is unknown."
-- memory_bytes = "Its memory."
-- kernel_share = "Share of the step with any kernel running, which is what nvidia-smi reports."
-- sm_share = "That times the share of the multiprocessors that the kernels' blocks cover; NULL without grids."
-- flops_share = "Modelled FLOPs over what the device could do in the step, each at the peak of its number type. NULL unless half of the work has a model."
-- bandwidth_share = "Modelled bytes over what its memory could move, likewise."
-- modelled_share = "Share of the device's working time whose FLOPs and bytes are known."
-- bound = "`compute` or `memory`: the limit that is nearer for most of that time; NULL likewise."

WITH modelled AS (
    SELECT run_id, rank, sum(per_step_ns) AS known_ns,
        sum(per_step_ns) FILTER (usable) AS rated_ns, sum(compute_ns) FILTER (usable) AS flops_ns,
        sum(least(per_step_ns, memory_ns)) FILTER (usable) AS bytes_ns,
        sum(per_step_ns) FILTER (usable AND compute_ns > memory_ns) AS compute_bound_ns
    FROM (
        SELECT *, calls_per_step * flops / peak_flops_per_s * 1e9 AS compute_ns,
            calls_per_step * bytes / peak_bytes_per_s * 1e9 AS memory_ns,
            floor_ns IS NOT NULL AND coalesce(compute_ns <= per_step_ns, true)
                AND memory_ns * uncached_bytes <= per_step_ns::DOUBLE * bytes AS usable
        FROM op_sites WHERE flops IS NOT NULL AND bytes IS NOT NULL)
    GROUP BY ALL
)
SELECT w.run_id, w.rank, model, memory_bytes, kernel_share, sm_share,
    if(rated_ns * 2 >= work_ns, least(1, coalesce(flops_ns, 0) / mean_ns), NULL) AS flops_share,
    if(rated_ns * 2 >= work_ns, least(1, bytes_ns / mean_ns), NULL) AS bandwidth_share,
    if(work_ns > 0, least(1, coalesce(known_ns, 0) / work_ns), 0) AS modelled_share,
    if(rated_ns * 2 >= work_ns, if(compute_bound_ns * 2 > rated_ns, 'compute', 'memory'), NULL) AS bound
FROM steady_work w
JOIN rank_pace p ON same_run_rank(p, w)
LEFT JOIN modelled m ON same_run_rank(m, w)
LEFT JOIN device_specs s ON s.trace_id = w.trace_id AND s.device = w.device
SEMI JOIN (FROM coverage WHERE basis = 'device') c ON c.trace_id = w.trace_id
WHERE w.device IS NOT NULL ORDER BY w.run_id, w.rank;
