-- title = "Where a recorded job's wall time went, from its start to its end"
-- grain = "one row per rank, part and line"
-- reads = ["traces"]
-- empty = "Only `dltoolkit record` clocks a whole job, and not with --stop."
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- part = "`start-up`, `steps`, `validation`, `checkpoint`, `epoch-start` or `other`."
-- source_file = "File of the user's code; NULL if unattributed, as the recorder's own work is."
-- source_line = "Line in it. For the steps, that of their loop."
-- source_function = "Function of that line."
-- source_exact = "Always true where there is a line."
-- ns = "Its time in the whole job."
-- share = "Of the rank's wall time."
-- recurs = "It comes back with the steps, since a loop holds both."
-- per_step_ns = "Its time, shared out over the job's steps; NULL without steps."

WITH jobs AS (
    SELECT run_id, rank, metadata -> '$.recording.job' AS job FROM traces
    WHERE json_exists(metadata, '$.recording.job')
), stretches AS (
    SELECT run_id, rank, try_cast(job ->> 'wall_ns' AS BIGINT) AS wall_ns,
        try_cast(job ->> 'steps' AS BIGINT) AS steps,
        unnest(list_append(job -> '$.stretches[*]',
            json_object('part', 'other', 'ns', job -> 'recording_ns'))) AS stretch
    FROM jobs
)
SELECT run_id, rank, stretch ->> 'part' AS part, stretch ->> '$.line[0]' AS source_file,
    try_cast(stretch ->> '$.line[1]' AS INTEGER) AS source_line,
    stretch ->> '$.line[2]' AS source_function, nullif(source_file IS NOT NULL, false) AS source_exact,
    try_cast(stretch ->> 'ns' AS BIGINT) AS ns, ns / wall_ns AS share,
    coalesce(try_cast(stretch ->> 'recurs' AS BOOLEAN), false) AS recurs,
    ns // nullif(steps, 0) AS per_step_ns
FROM stretches ORDER BY run_id, rank, ns DESC, part, source_file, source_line;
