-- title = "The rows of a table, query or WITH clause that belong to steady steps, with their window"
-- reads = ["windows"]

CREATE MACRO steady(source) AS TABLE
SELECT x.*, w.run_id, w.rank_id, w.window_id
FROM query_table(source) x JOIN main.windows w ON w.trace_id = x.trace_id
    AND w.rank IS NOT DISTINCT FROM x.rank AND w.step IS NOT DISTINCT FROM x.step
WHERE w.role = 'steady';
