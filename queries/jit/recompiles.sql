-- title = "Compiled functions, with how often and why each was compiled again"
-- grain = "one row per run, rank and function"
-- reads = ["compilations", "traces", "steps", "windows", "same_rank"]
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- function = "The function; NULL if the trace does not tell which."
-- source_file = "File of the user's code; NULL if unknown."
-- source_line = "A line that locates the function, or the user's call of it."
-- source_function = "Function of that line."
-- versions = "Versions compiled up to the end of the recording."
-- steady_compiles = "Compiles inside steady steps."
-- steps_hit = "Steady steps with one."
-- steady_ns = "Their summed time."
-- total_ns = "Time of all compiles whose time is known."
-- gave_up = "It reached the limit on versions, and calls that fit none run eagerly."
-- reason = "Why the last version was needed; NULL if unknown."

WITH located AS (
    SELECT t.run_id, c.*, w.window_id FROM compilations c JOIN traces t USING (trace_id)
    LEFT JOIN (SELECT window_id, w.trace_id, w.rank, coalesce(s.start_ns, w.start_ns) AS start_ns,
            coalesce(s.dur_ns, w.dur_ns) AS dur_ns
        FROM windows w LEFT JOIN steps s
            ON same_rank(s, w) AND s.step = w.step
        WHERE role = 'steady') w ON same_rank(w, c)
        AND c.start_ns + coalesce(c.dur_ns, 0) // 2 - w.start_ns BETWEEN 0 AND w.dur_ns - 1
    -- Each profiling cycle knows the compiles of those before it.
    QUALIFY c.version IS NULL OR row_number() OVER (PARTITION BY t.run_id, c.rank, function, region, version
        ORDER BY w.window_id NULLS LAST, c.dur_ns NULLS LAST) = 1 OR w.window_id IS NOT NULL
)
SELECT run_id, rank, function,
    unnest(arg_max(struct_pack(source_file, source_line, source_function),
        (source_file IS NOT NULL, coalesce(version, 0), -source_line))),
    max(version + (outcome = 'compiled')::INTEGER) AS versions,
    count(window_id) AS steady_compiles, count(DISTINCT window_id) AS steps_hit,
    coalesce(sum(dur_ns) FILTER (window_id IS NOT NULL), 0)::BIGINT AS steady_ns,
    sum(dur_ns)::BIGINT AS total_ns, bool_or(outcome = 'limit') AS gave_up, arg_max(reason, version) AS reason
FROM located GROUP BY run_id, rank, function, if(compiler = 'dynamo', source_file, NULL)
ORDER BY steady_ns DESC, total_ns DESC NULLS LAST, run_id, rank, function, min(source_file);
