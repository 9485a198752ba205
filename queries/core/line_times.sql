-- title = "The account of a steady step by line: all of the host's time, and what each line called"
-- grain = "one row per rank and line; the rows of a rank add up to the host's time in a step"
-- reads = ["host_spans", "kernels", "rank_pace", "line_samples", "steady"]
-- cached = true
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- source_file = "File of the user's code; NULL if unattributed. Backward work has its forward line."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- per_step_ns = "The host's time at the line. The columns from `operator_ns` to `waiting_ns` add up to it."
-- share = "Of the host's time."
-- operator_ns = "In operators, and in their calls of the device's runtime."
-- python_ns = "Outside operators, except for the next two columns and sleep."
-- numpy_ns = "In NumPy, SciPy or pandas. Estimated from `line_samples`, so 0 without a recording."
-- io_ns = "Reading, writing and logging, likewise."
-- input_ns = "In a data loader, or waiting for one."
-- gc_ns = "In the garbage collector."
-- compile_ns = "Compiling."
-- waiting_ns = "For the device or other ranks, asleep, or held up by the profiler."
-- backward_ns = "The part of `per_step_ns` that is in the backward pass."
-- kernel_ns = "Summed time of the kernels that the line launched, which run beside the host."
-- top_op = "Its costliest operator."
-- callee = "The library's function that it was most often seen to call."
-- inside = "The innermost function of that library, likewise."

WITH pieces AS (
    SELECT rank_id, source_file, source_line, source_function, source_exact, top_op, phase,
        activity, sum(dur_ns) AS ns
    FROM steady(host_spans) GROUP BY ALL
    UNION ALL
    SELECT rank_id, source_file, source_line, source_function, source_exact, top_op, phase,
        'kernel', sum(dur_ns)
    FROM steady(kernels) GROUP BY ALL
), timed AS (
    SELECT run_id, rank, source_file, source_line, source_function,
        bool_and(source_exact) AS source_exact, arg_max(top_op, (ns, top_op)) AS top_op,
        sum(ns * (activity <> 'kernel')::INTEGER / steps)::BIGINT AS per_step_ns,
        sum(ns * (activity IN ('operator', 'runtime', 'alloc', 'driver'))::INTEGER / steps)::BIGINT AS operator_ns,
        sum(ns * (activity = 'python')::INTEGER / steps)::BIGINT AS outside_ns,
        sum(ns * (activity = 'input')::INTEGER / steps)::BIGINT AS input_ns,
        sum(ns * (activity = 'gc')::INTEGER / steps)::BIGINT AS gc_ns,
        sum(ns * (activity = 'compile')::INTEGER / steps)::BIGINT AS compile_ns,
        sum(if(phase = 'backward' AND activity <> 'kernel', ns, 0) / steps)::BIGINT AS backward_ns,
        sum(ns * (activity = 'kernel')::INTEGER / steps)::BIGINT AS kernel_ns
    FROM pieces JOIN rank_pace USING (rank_id) GROUP BY ALL
), seen AS (
    SELECT run_id, rank, source_file, source_line, source_function,
        arg_max(callee, (ns, callee)) AS callee, arg_max(inside, (ns, inside)) AS inside,
        sum(ns) FILTER (activity = 'numpy') / nullif(sum(ns), 0) AS numpy,
        sum(ns) FILTER (activity = 'io') / nullif(sum(ns), 0) AS io,
        sum(ns) FILTER (activity IN ('sleep', 'waiting')) / nullif(sum(ns), 0) AS idle
    FROM line_samples GROUP BY ALL
), split AS (
    SELECT t.*, callee, inside,
        least(outside_ns, coalesce(numpy * per_step_ns, 0))::BIGINT AS numpy_ns,
        least(outside_ns - numpy_ns, coalesce(io * per_step_ns, 0))::BIGINT AS io_ns,
        greatest(outside_ns - numpy_ns - io_ns - coalesce(idle * per_step_ns, 0), 0)::BIGINT AS python_ns
    FROM timed t LEFT JOIN seen s ON s.run_id = t.run_id AND s.rank IS NOT DISTINCT FROM t.rank
        AND s.source_file = t.source_file AND s.source_line = t.source_line
        AND s.source_function = t.source_function
)
SELECT run_id, rank, source_file, source_line, source_function, source_exact, per_step_ns,
    per_step_ns / nullif(sum(per_step_ns) OVER (PARTITION BY run_id, rank), 0) AS share,
    operator_ns, python_ns, numpy_ns, io_ns, input_ns, gc_ns, compile_ns,
    greatest(per_step_ns - operator_ns - python_ns - numpy_ns - io_ns - input_ns - gc_ns - compile_ns, 0)
        AS waiting_ns,
    backward_ns, kernel_ns, top_op, callee, inside
FROM split ORDER BY run_id, rank, per_step_ns DESC, source_file, source_line, source_function;
