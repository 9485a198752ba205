-- title = "How long each step took, by the clock that sets its pace"
-- grain = "one row per step of a rank"
-- internal = true
-- reads = ["steps", "step_work"]
-- cached = true
-- params.slow_ratio = { default = 1.25, doc = "A device this much slower than the host sets the clock." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- step = "Step."
-- position = "Counts from 1, in order of time within a trace and rank."
-- clock = "As in `windows`."
-- start_ns = "Start."
-- dur_ns = "Length."
-- compiles = "The host compiled in it."
-- is_cut = "It is the last, and has under a quarter of any other's calls."

WITH recorded AS (
    -- Where the host runs far ahead, its markers say nothing of the pace.
    SELECT s.trace_id, s.rank, s.step, s.start_ns AS from_ns, s.start_ns + s.dur_ns AS to_ns,
        coalesce(h.calls, 0) AS calls, coalesce(h.compiles, false) AS compiles,
        row_number() OVER (r ORDER BY s.start_ns) AS position,
        median(d.work_ns) OVER r > $slow_ratio * median(s.dur_ns) OVER r
            OR max(d.end_ns) OVER r - min(d.start_ns) OVER r
            > $slow_ratio * (max(s.start_ns + s.dur_ns) OVER r - min(s.start_ns) OVER r) AS ahead,
        if(ahead, max(d.end_ns) OVER (r ORDER BY s.start_ns), NULL) AS done_ns
    FROM steps s
    LEFT JOIN (FROM step_work WHERE place = 'host') h
        ON h.trace_id = s.trace_id AND h.rank IS NOT DISTINCT FROM s.rank AND h.step = s.step
    LEFT JOIN (FROM step_work WHERE place = 'device') d
        ON d.trace_id = s.trace_id AND d.rank IS NOT DISTINCT FROM s.rank AND d.step = s.step
    WINDOW r AS (PARTITION BY s.trace_id, s.rank)
)
SELECT trace_id, rank, step, position, if(ahead, 'device', 'host') AS clock,
    greatest(from_ns, lag(done_ns) OVER in_order) AS start_ns,
    greatest(to_ns, done_ns) - start_ns AS dur_ns, compiles,
    lead(position) OVER in_order IS NULL AND calls * 4 < min(calls) OVER (
        in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS is_cut
FROM recorded WINDOW in_order AS (PARTITION BY trace_id, rank ORDER BY position);
