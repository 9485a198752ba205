-- title = "The names in `run_kernels` or `run_ops`, by their part of the fleet's GPU hours"
-- reads = ["runs"]

CREATE MACRO costliest(source) AS TABLE
SELECT w.name, count(*) AS run_count, sum(w.total_ns)::BIGINT AS total_ns,
    sum(share * r.gpu_hours) AS gpu_hours, sum(share * r.gpus) AS gpus
FROM query_table(source) w JOIN main.runs r USING (run_id) WHERE basis = 'device'
GROUP BY w.name;
