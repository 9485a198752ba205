-- title = "How long each step took, by the clock that sets its pace"
-- grain = "one row per step of a rank"
-- internal = true
-- reads = ["steps", "step_work", "step_records", "same_rank"]
-- cached = true
-- params.slow_ratio = { default = 1.25, doc = "A device this much slower than the host sets the clock." }
-- params.lag_share = { default = 0.03, doc = "So does one that falls behind by this share of each step." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- step = "Step."
-- position = "Counts from 1, in order of time within a trace and rank."
-- clock = "As in `windows`."
-- start_ns = "Start."
-- dur_ns = "Length."
-- compiles = "The host compiled in it."
-- is_cut = "Its device records are not whole, or it is the last and has under a quarter of any other's calls."

WITH recorded AS (
    SELECT s.trace_id, s.rank, s.step, s.start_ns AS from_ns, s.start_ns + s.dur_ns AS to_ns,
        coalesce(h.calls, 0) AS calls, coalesce(h.compiles, false) AS compiles, whole,
        d.start_ns AS begun_ns, d.end_ns, d.work_ns, d.backlog,
        row_number() OVER in_order AS position, greatest(d.end_ns - to_ns, 0) AS lag_ns,
        if(d.end_ns IS NULL OR lag(d.end_ns) OVER in_order IS NULL, NULL,
            lag_ns - lag(lag_ns) OVER in_order) AS growth_ns
    FROM steps s JOIN step_records k ON same_rank(k, s) AND k.step = s.step
    LEFT JOIN (FROM step_work WHERE place = 'host') h ON same_rank(h, s) AND h.step = s.step
    LEFT JOIN (FROM step_work WHERE place = 'device') d
        ON same_rank(d, s) AND d.step = s.step AND NOT false_end
    WINDOW in_order AS (PARTITION BY s.trace_id, s.rank ORDER BY s.start_ns)
), paced AS (
    -- Where the device falls ever further behind, the host's times say nothing of the pace. A lone
    -- step cannot show that trend, but lasts at least as long as its work.
    SELECT *, median(to_ns - from_ns) OVER r AS host_ns, count(*) OVER r AS total,
        count(end_ns) OVER r > 1 AS several,
        coalesce(median(work_ns) OVER r > if(total = 1, 1 + $lag_share, $slow_ratio) * host_ns
            OR max(end_ns) OVER r - min(begun_ns) OVER r > $slow_ratio * (max(to_ns) OVER r - min(from_ns) OVER r)
            OR greatest(median(growth_ns) OVER r, avg(growth_ns) OVER r) > $lag_share * host_ns, false) AS ahead,
        if(ahead, max(end_ns) OVER (r ORDER BY position), NULL) AS done_ns
    FROM recorded WINDOW r AS (PARTITION BY trace_id, rank)
)
SELECT trace_id, rank, step, position, if(ahead, 'device', 'host') AS clock,
    -- The first step starts when the device gets to it, unless the host had things to set up.
    CASE WHEN ahead AND position = 1 AND several AND (backlog OR begun_ns - from_ns < host_ns)
        THEN greatest(from_ns, begun_ns) ELSE greatest(from_ns, lag(done_ns) OVER in_order) END AS start_ns,
    greatest(to_ns, done_ns) - start_ns AS dur_ns, compiles,
    NOT whole OR position = total AND coalesce(calls * 4 < min(calls) OVER (
        in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), false) AS is_cut
FROM paced WINDOW in_order AS (PARTITION BY trace_id, rank ORDER BY position);
