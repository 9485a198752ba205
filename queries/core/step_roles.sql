-- title = "Which steps are warm-up, steady or cut short, by their lengths"
-- grain = "one row per step of a rank"
-- internal = true
-- reads = ["step_times", "traces"]
-- cached = true
-- params.slow_ratio = { default = 1.25, doc = "A leading step this much over the later median is warm-up." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- step = "Step."
-- start_ns = "Start."
-- dur_ns = "Length."
-- role = "As in `windows`, which also allows for missing device records."
-- clock = "As in `windows`."

WITH compared AS (
    -- A first step can also be short, while the host fills the device's empty queue. A slow one
    -- is no warm-up if its like comes back later, or if `dltoolkit record` has skipped the warm-up.
    SELECT *, median(dur_ns) FILTER (position > 1 AND NOT is_cut) OVER r AS usual_ns,
        max(dur_ns) FILTER (position * 2 > total AND position > 2 AND NOT is_cut) OVER r AS late_ns,
        coalesce(dur_ns > $slow_ratio * usual_ns AND NOT warm
            AND NOT coalesce(late_ns > 2 * usual_ns AND late_ns * 2 > dur_ns, false)
            OR position = 1 AND dur_ns * 2 < usual_ns AND total > 3, false) AS unusual
    FROM (
        SELECT *, count(*) OVER (PARTITION BY trace_id, rank) AS total,
            step >= 2 AND NOT compiles AND trace_id IN (
                SELECT trace_id FROM traces WHERE json_exists(metadata, '$.recording.lines')) AS warm
        FROM step_times)
    WINDOW r AS (PARTITION BY trace_id, rank)
)
SELECT trace_id, rank, step, start_ns, dur_ns,
    CASE WHEN is_cut THEN 'partial'
        WHEN bool_and(unusual OR is_cut) OVER (PARTITION BY trace_id, rank ORDER BY position) THEN 'warm-up'
        ELSE 'steady' END AS role, clock
FROM compared;
