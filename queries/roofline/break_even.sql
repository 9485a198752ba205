-- title = "The size of work from which the device beats a few CPU cores: an estimate"
-- grain = "one row per rank that used a device, if half of its work has a model"
-- reads = ["op_sites", "steady_work", "step_budget", "rank_pace", "utilization", "device_specs", "same_run_rank"]
-- params.cores = { default = 8, doc = "Cores of the CPU that it is compared with." }
-- params.core_gflops = { default = 60, doc = "A core's float32 rate, unless the run has a calibration." }
-- params.core_gb_s = { default = 30, doc = "What a core moves, from its caches." }
-- params.grain_ns = { default = 20000, doc = "A CPU gives a core no less work than this." }
-- params.launch_ns = { default = 5000, doc = "The least that launching a kernel costs the host." }
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- kernels_per_step = "Kernels."
-- cores = "Cores of the CPU."
-- core_flops_per_s = "The float32 rate of each."
-- cpu_ns = "What the step's operators would take there, less Python and dispatch, which both pay."
-- gpu_ns = "What the device costs instead: the longer of its launches and its work, plus copies."
-- pays_at = "How many times its size each operator must have for the CPU to take longer."
-- pays_at_side = "Side of the smallest square float32 product that does so."
-- fills_at = "Likewise, for the device to be busy for the whole present step at half its limits; NULL if these are unknown."

WITH ranks AS (
    SELECT w.run_id, w.rank, kernels_per_step, mean_ns, modelled_share,
        coalesce((peaks ->> 'float32')::DOUBLE / units, $core_gflops * 1e9) AS core_flops_per_s,
        greatest(launch_ns, kernels_per_step * $launch_ns, work_ns) + coalesce(copies_ns, 0) AS gpu_ns
    FROM steady_work w
    JOIN utilization u ON same_run_rank(u, w)
    JOIN rank_pace p ON same_run_rank(p, w)
    LEFT JOIN (SELECT run_id, rank, per_step_ns AS copies_ns FROM step_budget WHERE cause = 'memory') b
        ON same_run_rank(b, w)
    LEFT JOIN device_specs s ON s.trace_id = w.trace_id AND s.device IS NULL
    WHERE modelled_share >= 0.5 AND kernels_per_step > 0
), scaled AS (
    SELECT r.*, scale, sum(calls_per_step * greatest(scale * core_ns / $cores,
            least(scale * core_ns, $grain_ns)) / modelled_share) AS cpu_ns,
        sum(calls_per_step * floor_ns / modelled_share) AS floors_ns
    FROM ranks r JOIN op_sites o ON same_run_rank(o, r),
        (SELECT 2 ** (power / 4) AS scale FROM range(-40, 81) powers(power)),
        (SELECT greatest(bytes / $core_gb_s, flops * 1e9 / core_flops_per_s * CASE dtype
            WHEN 'float64' THEN 2 WHEN 'complex64' THEN 4 WHEN 'complex128' THEN 8 ELSE 1 END) AS core_ns)
    WHERE flops IS NOT NULL AND bytes IS NOT NULL GROUP BY ALL
)
SELECT run_id, rank, kernels_per_step, $cores AS cores, core_flops_per_s,
    (max(cpu_ns) FILTER (scale = 1))::BIGINT AS cpu_ns, gpu_ns::BIGINT AS gpu_ns,
    min(scale) FILTER (scaled.cpu_ns > scaled.gpu_ns) AS pays_at,
    ceil(cbrt(gpu_ns / kernels_per_step * if(gpu_ns / kernels_per_step > $grain_ns, $cores, 1)
        * core_flops_per_s / 2e9))::BIGINT AS pays_at_side,
    round(mean_ns / nullif(2 * max(floors_ns), 0), 1) AS fills_at
FROM scaled GROUP BY run_id, rank, kernels_per_step, core_flops_per_s, gpu_ns, mean_ns
ORDER BY run_id, rank;
