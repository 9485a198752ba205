-- title = "The work of each step's slowest rank beside the others'"
-- grain = "one row per run, operator and place; kernels, or operators where there is no device"
-- internal = true
-- reads = ["rank_steps", "windows", "kernels", "ops", "host_causes"]
-- [columns]
-- run_id = "Run the row belongs to."
-- top_op = "Operator that the program called, or the kernel's name if there is none."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- calls = "Calls in a step of the slowest rank."
-- other_calls = "In a step of another."
-- own_ns = "Their time on the slowest rank."
-- other_ns = "On another."
-- own_best_ns = "`own_ns` if each call took as little as it did in any step of its rank: little of it is waiting for a core."
-- other_best_ns = "`other_ns` likewise."
-- same_sizes = "Both sides have the same numbers of thread blocks or input shapes; NULL if those are unrecorded."

WITH steady AS (
    SELECT r.*, trace_id, count(*) OVER (PARTITION BY r.run_id, slowest) AS windows
    FROM rank_steps r JOIN windows USING (window_id) WHERE r.role = 'steady'
), work AS (
    SELECT window_id, trace_id, coalesce(top_op, k.name) AS top_op, source_file, source_line,
        source_function, source_exact, k.start_ns, k.dur_ns, op_id, blocks
    FROM kernels k JOIN steady s USING (trace_id)
    WHERE NOT communication AND s.rank IS NOT DISTINCT FROM k.rank AND s.step IS NOT DISTINCT FROM k.step
    UNION ALL BY NAME
    SELECT window_id, trace_id, top_op, source_file, source_line, source_function, source_exact,
        min(start_ns) AS start_ns, sum(h.dur_ns) AS dur_ns, event_id AS op_id
    FROM host_causes h JOIN steady USING (window_id)
    WHERE cause IN ('compute', 'launch') AND top_op IS NOT NULL GROUP BY ALL
), numbered AS (
    SELECT w.*, coalesce(input_dims, blocks::VARCHAR) AS size, row_number() OVER (
        PARTITION BY window_id, top_op, source_file, source_line ORDER BY start_ns) AS nth
    FROM work w LEFT JOIN (SELECT trace_id, event_id AS op_id, input_dims FROM ops) USING (trace_id, op_id)
), calls AS (
    SELECT run_id, rank, slowest, top_op, source_file, source_line, source_function, source_exact, nth,
        count(*) / any_value(windows) AS calls, avg(n.dur_ns) AS mean_ns,
        min(min(n.dur_ns)) OVER (PARTITION BY run_id, rank, top_op, source_file, source_line, nth) AS best_ns,
        list(DISTINCT size) FILTER (size IS NOT NULL) AS sizes
    FROM numbered n JOIN steady USING (window_id)
    GROUP BY run_id, rank, slowest, top_op, source_file, source_line, source_function, source_exact, nth
)
SELECT run_id, top_op, source_file, source_line, source_function, source_exact,
    sum(if(slowest, c.calls, 0)) AS calls, sum(if(slowest, 0, c.calls)) AS other_calls,
    sum(if(slowest, c.calls * mean_ns, 0))::BIGINT AS own_ns,
    sum(if(slowest, 0, c.calls * mean_ns))::BIGINT AS other_ns,
    sum(if(slowest, c.calls * best_ns, 0))::BIGINT AS own_best_ns,
    sum(if(slowest, 0, c.calls * best_ns))::BIGINT AS other_best_ns,
    nullif(list_sort(list_distinct(flatten(list(sizes) FILTER (slowest AND sizes IS NOT NULL)))), [])
        = list_sort(list_distinct(flatten(list(sizes) FILTER (NOT slowest AND sizes IS NOT NULL)))) AS same_sizes
FROM calls c GROUP BY ALL ORDER BY run_id, own_ns - other_ns DESC, top_op, source_file, source_line;
