-- title = "The fleet's used and recoverable GPU hours, summed by some columns of `runs`"
-- reads = ["runs"]

CREATE MACRO recoverable_by(keys) AS TABLE
SELECT COLUMNS(keys), count(*) AS run_count, sum(r.gpu_hours) AS gpu_hours,
    sum(r.recoverable_gpu_hours) AS recoverable_gpu_hours,
    sum(recoverable_share * gpus) AS recoverable_gpus
FROM main.runs r WHERE basis = 'device' GROUP BY ALL;
