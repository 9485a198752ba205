-- title = "Communication kernels matched across ranks by their order in a step"
-- grain = "one row per rank and collective, for the steps in which all ranks ran equally many"
-- reads = ["kernels", "traces"]
-- cached = true
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- step = "Step; NULL outside steps, or if there are none."
-- position = "Order of its launch in the step, from 1."
-- name = "Kernel name."
-- start_ns = "Start in wall time, on the rank's own clock."
-- end_ns = "End, likewise."

WITH launched AS (
    SELECT run_id, k.rank, step, name, coalesce(base_ns, 0) + k.start_ns AS start_ns, dur_ns,
        row_number() OVER (mine ORDER BY coalesce(base_ns, 0) + launch_ns, event_id) AS position,
        count(*) OVER mine AS total
    FROM kernels k JOIN traces USING (trace_id)
    WHERE communication AND launch_ns IS NOT NULL AND k.rank IS NOT NULL
    WINDOW mine AS (PARTITION BY run_id, k.rank, step)
)
SELECT run_id, rank, step, position, name, start_ns, start_ns + dur_ns AS end_ns FROM launched
WINDOW everyone AS (PARTITION BY run_id, step)
QUALIFY min(total) OVER everyone = max(total) OVER everyone
    AND min(rank) OVER everyone < max(rank) OVER everyone
ORDER BY run_id, step, position, rank;
