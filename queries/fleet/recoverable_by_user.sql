-- title = "Recoverable GPU hours by user"
-- grain = "one row per user with a run on a device"
-- reads = ["recoverable_by"]
-- [columns]
-- user = "Who ran the jobs; NULL if unknown."
-- run_count = "Runs on a device."
-- gpu_hours = "What their jobs used."
-- recoverable_gpu_hours = "Extrapolated from the traced steps to the whole jobs; NULL without their elapsed times."
-- recoverable_gpus = "The same in GPUs: the share of each run, times its GPUs. It needs no job data."

FROM recoverable_by(['user']) ORDER BY 4 DESC NULLS LAST, 5 DESC, 1;
