-- title = "Whether each step's device records can be believed"
-- grain = "one row per step of a rank"
-- internal = true
-- reads = ["steps", "step_work", "device_events", "runtime_calls", "same_rank"]
-- cached = true
-- params.lost_share = { default = 0.1, doc = "A step lacks records if it loses this much more than another." }
-- params.overrun_ns = { default = 1000000, doc = "An event that outlasts what must follow it by this has a false length." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- step = "Step."
-- false_end = "One of its device events has an impossible length."
-- whole = "It has its records and no false one reaches into it, or no step of the rank is better."

WITH calls AS (
    SELECT trace_id, rank, step, avg((c.device_events = 0)::INTEGER) FILTER (kind = 'launch') AS lost,
        max(start_ns) FILTER (kind = 'launch') AS launched_ns,
        max(start_ns) FILTER (kind = 'sync') AS waits_ns, max(start_ns + dur_ns) FILTER (kind = 'sync') AS waited_ns
    FROM runtime_calls c GROUP BY ALL
), streams AS (
    -- A stream runs its events in order, so none ends long after a later one.
    SELECT trace_id, rank, step, sum(events) AS events, bool_or(overruns) AS overruns FROM (
        SELECT trace_id, rank, step, count(*) AS events, max(start_ns + dur_ns) - $overrun_ns > min(
                arg_max(start_ns + dur_ns, start_ns)) OVER (PARTITION BY trace_id, rank, device, stream
                ORDER BY max(start_ns) ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS overruns
        FROM device_events WHERE dur_ns > 0 AND step IS NOT NULL GROUP BY trace_id, rank, step, device, stream)
    GROUP BY ALL
), judged AS (
    -- Nor does work that is several times the usual go on after the host has waited for it.
    SELECT s.trace_id, s.rank, s.step, s.start_ns, d.end_ns, events,
        coalesce(lost > min(lost) OVER r + $lost_share, false) AS lacking,
        coalesce(d.work_ns > 2 * quantile_disc(d.work_ns, 0.5) OVER r AND (overruns
            OR max(waits_ns) OVER r > launched_ns AND d.end_ns - $overrun_ns > max(waited_ns) OVER r
            OR waits_ns > launched_ns AND d.end_ns - $overrun_ns > waited_ns
                AND waited_ns - waits_ns > quantile_disc(d.work_ns, 0.5) OVER r / 2), false) AS false_end
    FROM steps s
    LEFT JOIN calls c ON same_rank(c, s) AND c.step = s.step
    LEFT JOIN streams e ON same_rank(e, s) AND e.step = s.step
    LEFT JOIN (FROM step_work WHERE place = 'device') d ON same_rank(d, s) AND d.step = s.step
    WINDOW r AS (PARTITION BY s.trace_id, s.rank)
)
SELECT trace_id, rank, step, false_end, whole OR NOT bool_or(whole) OVER (PARTITION BY trace_id, rank) AS whole
FROM (
    -- Records may also stop in the middle of a graph, whose launch is then not lost.
    SELECT *, NOT (lacking OR false_end
        OR coalesce(start_ns < max(end_ns) FILTER (false_end) OVER in_order, false)
        OR coalesce(lead(lacking) OVER in_order AND events < (1 - $lost_share) * lag(events) OVER in_order, false)
    ) AS whole
    FROM judged WINDOW in_order AS (PARTITION BY trace_id, rank ORDER BY start_ns));
