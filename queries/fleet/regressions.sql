-- title = "Runs slower than the last run of the same program"
-- grain = "one row per such run; both have steps, and the same user, program, device and number of devices"
-- reads = ["runs"]
-- params.min_share = { default = 0.1, doc = "Smallest slowdown listed." }
-- [columns]
-- run_id = "The run."
-- name = "Its folder or file."
-- job_id = "Its job; NULL if unknown."
-- user = "Who ran it; NULL if unknown."
-- before_run_id = "The run before it."
-- before_ns = "That run's mean step."
-- after_ns = "This run's."
-- change_share = "The difference, as a share of the earlier step."

SELECT run_id, name, job_id, r.user, arg_max(run_id, (started, mean_step_ns, run_id)) OVER earlier AS before_run_id,
    arg_max(mean_step_ns, (started, mean_step_ns, run_id)) OVER earlier AS before_ns, mean_step_ns AS after_ns,
    after_ns / nullif(before_ns, 0) - 1 AS change_share
FROM runs r WHERE program IS NOT NULL AND step_count > 0 AND started IS NOT NULL
WINDOW earlier AS (PARTITION BY r.user, program, device, traced_gpus, basis ORDER BY started
    RANGE BETWEEN UNBOUNDED PRECEDING AND INTERVAL 1 MICROSECOND PRECEDING)
QUALIFY change_share >= $min_share ORDER BY change_share DESC, run_id;
