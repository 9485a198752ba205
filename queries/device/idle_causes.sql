-- title = "Each idle gap, charged to the host code that ran during it"
-- grain = "one row per piece of a gap; the pieces add up to the gaps"
-- reads = ["idle_gaps", "host_spans"]
-- params.short_gap_ns = { default = 1000000, doc = "Longest gap put down to launching." }
-- params.slow_call_ns = { default = 2000000, doc = "Shortest runtime call that counts as slow." }
-- [columns]
-- window_id = "Row of `windows`."
-- device = "Device index."
-- start_ns = "Start."
-- dur_ns = "Length."
-- cause = "`input`, `gc`, `compile`, `alloc`, `sync`, `copy`, `profiler`; `driver` (a slow runtime call); `launch` (a short gap); in a long gap `cpu` (operators), `host-comm`, `python` or `unexplained` (nothing recorded); after the next work was issued, `queued` if short and else `unseen` (the device probably ran something that is not in the file)."
-- event_id = "The host event that was running; NULL if none was."
-- name = "Its name."
-- top_op = "Operator that the program called."
-- phase = "Phase of the step."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."

WITH gaps AS (
    SELECT *, hash(trace_id, rank) AS process FROM idle_gaps WHERE host_ns > 0
), reach AS (
    -- Spans tile a rank's time in order, so a gap covers a range of their ids.
    SELECT window_id, device, g.start_ns, host_ns, trace_id,
        unnest(range(coalesce(min(span_id) FILTER (is_start), min(first_id)), max(span_id) + 1))
            AS span_id
    FROM (SELECT *, unnest([start_ns, start_ns + host_ns - 1]) AS at_ns,
              unnest([true, false]) AS is_start FROM gaps) g
    ASOF JOIN (SELECT hash(trace_id, rank) AS process, start_ns, span_id FROM host_spans) h
        ON h.process = g.process AND g.at_ns >= h.start_ns
    JOIN (SELECT hash(trace_id, rank) AS process, min(span_id) AS first_id
          FROM host_spans GROUP BY ALL) f ON f.process = g.process
    GROUP BY window_id, device, g.start_ns, host_ns, trace_id
), charged AS MATERIALIZED (
    SELECT window_id, device, r.start_ns AS gap_ns, greatest(r.start_ns, h.start_ns) AS start_ns,
        least(r.start_ns + host_ns, h.start_ns + h.dur_ns) - greatest(r.start_ns, h.start_ns)
            AS dur_ns,
        CASE WHEN activity NOT IN ('operator', 'python', 'runtime', 'communication') THEN activity
            WHEN activity = 'communication' THEN 'host-comm'
            WHEN activity = 'runtime' AND event_dur_ns >= $slow_call_ns THEN 'driver'
            WHEN host_ns <= $short_gap_ns THEN 'launch'
            WHEN activity <> 'python' THEN 'cpu'
            WHEN event_id IS NULL THEN 'unexplained' ELSE 'python' END AS cause,
        event_id, name, top_op, phase, source_file, source_line, source_function, source_exact
    FROM reach r JOIN host_spans h USING (trace_id, span_id)
    WHERE h.start_ns + h.dur_ns > r.start_ns
)
SELECT * EXCLUDE (gap_ns) FROM charged
UNION ALL BY NAME
SELECT window_id, device, start_ns + host_ns AS start_ns, dur_ns - host_ns AS dur_ns,
    if(dur_ns - host_ns <= $short_gap_ns, 'queued', 'unseen') AS cause
FROM idle_gaps WHERE dur_ns > host_ns
UNION ALL BY NAME
-- Time before the host's first recorded event, or after its last.
SELECT g.window_id, g.device, if(c.first_ns = g.start_ns, g.start_ns + c.dur_ns, g.start_ns) AS start_ns,
    (host_ns - coalesce(c.dur_ns, 0))::BIGINT AS dur_ns,
    if(host_ns <= $short_gap_ns AND c.dur_ns > 0, 'launch', 'unexplained') AS cause
FROM gaps g LEFT JOIN (
    SELECT window_id, device, gap_ns, min(start_ns) AS first_ns, sum(dur_ns)::BIGINT AS dur_ns
    FROM charged GROUP BY ALL
) c ON (c.window_id, c.device, c.gap_ns) = (g.window_id, g.device, g.start_ns)
WHERE host_ns > coalesce(c.dur_ns, 0);
