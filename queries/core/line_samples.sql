-- title = "What each of your lines was seen to call, by sampling a recorded job's stack"
-- grain = "one row per rank, line, activity and library function"
-- reads = ["traces"]
-- empty = "Only `dltoolkit record` samples the stack."
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- source_file = "File of the innermost line that is the user's; NULL if none was running."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- activity = "`numpy`, `io`, `sleep`, `waiting`, `compile`, `jitted`, `eager` (JAX outside jit), `traceback`, `check` (for NaNs), or else `python`, which includes PyTorch's operators."
-- callee = "The library's function that the line had called; NULL if none, or one written in C."
-- inside = "The innermost function of that same library."
-- ns = "Time for which this was seen, in the timed steps and those without a profiler."
-- share = "Of all that the rank's samples cover. It is an estimate, as samples are up to 50 ms apart."

WITH samples AS (
    SELECT run_id, rank, unnest(metadata -> '$.recording.account.samples[*]') AS sample FROM traces
), summed AS (
    SELECT run_id, rank, sample ->> '$.lines[#-1][0]' AS source_file,
        try_cast(sample ->> '$.lines[#-1][1]' AS INTEGER) AS source_line,
        sample ->> '$.lines[#-1][2]' AS source_function, sample ->> 'activity' AS activity,
        nullif(sample ->> 'callee', '') AS callee, nullif(sample ->> 'inside', '') AS inside,
        sum(try_cast(sample ->> 'ns' AS BIGINT))::BIGINT AS ns
    FROM samples GROUP BY ALL
)
SELECT *, ns / nullif(sum(ns) OVER (PARTITION BY run_id, rank), 0) AS share
FROM summed ORDER BY run_id, rank, ns DESC, source_file, source_line, activity, callee, inside;
