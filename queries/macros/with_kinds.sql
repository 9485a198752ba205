-- title = "Rows that have a `kernel` and an `op`, with what `work_kinds` knows of those"
-- reads = ["work_kinds"]

CREATE MACRO with_kinds(source) AS TABLE
SELECT x.*, k.* EXCLUDE (kernel, op)
FROM query_table(source) x JOIN main.work_kinds k
    ON k.kernel IS NOT DISTINCT FROM x.kernel AND k.op IS NOT DISTINCT FROM x.op;
