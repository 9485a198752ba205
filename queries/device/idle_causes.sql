-- title = "Each idle gap, charged to the host code that ran during it"
-- grain = "one row per piece of a gap; the pieces add up to the gaps"
-- reads = ["idle_gaps", "span_causes", "host_extents"]
-- params.short_gap_ns = { default = 1000000, doc = "Longest gap put down to launching." }
-- params.slow_call_ns = { default = 1000000, doc = "Shortest runtime call that counts as slow." }
-- params.brief_ns = { default = 100000, doc = "Longest Python between tiny operators that is overhead." }
-- [columns]
-- window_id = "Row of `windows`."
-- device = "Device index."
-- start_ns = "Start."
-- dur_ns = "Length."
-- cause = "`input`, `gc`, `compile`, `alloc`, `sync`, `copy`, `profiler`; `driver` (a slow runtime call, or an operator that is slow to launch its kernel); `launch` (a short gap, or tiny operators and the Python between them); in a long gap `cpu` (operators), `host-comm`, `python` or `unexplained` (nothing recorded); after the next work was issued, `queued` if short, `other-device` if the rank has several, and else `unseen` (the device probably ran something that is not in the file)."
-- event_id = "The host event that was running; NULL if none was."
-- name = "Its name."
-- top_op = "Operator that the program called."
-- phase = "Phase of the step."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."

WITH gaps AS MATERIALIZED (
    -- The host's timeline covers the part from `from_ns` to `to_ns`.
    SELECT window_id, device, process, several, start_ns, dur_ns, host_ns,
        least(greatest(start_ns, first_ns), start_ns + host_ns) AS from_ns,
        greatest(least(start_ns + host_ns, coalesce(last_ns, start_ns)), from_ns) AS to_ns
    FROM idle_gaps JOIN host_extents USING (window_id)
), spans AS NOT MATERIALIZED (
    SELECT *, hash(trace_id, rank) AS process FROM span_causes
), reach AS MATERIALIZED (
    -- Spans tile a rank's time in order, so a gap covers a range of their ids.
    SELECT window_id, device, g.process, from_ns, to_ns, host_ns,
        unnest(range(min(span_id), max(span_id) + 1)) AS span_id
    FROM (SELECT *, unnest([from_ns, to_ns - 1]) AS at_ns FROM gaps WHERE to_ns > from_ns) g
    ASOF JOIN spans h ON h.process = g.process AND g.at_ns >= h.start_ns
    GROUP BY window_id, device, g.process, from_ns, to_ns, host_ns
), loops AS (
    -- Long gaps that are full of tiny operators.
    SELECT window_id, device, from_ns, true AS is_loop
    FROM spans JOIN (FROM reach WHERE host_ns > $short_gap_ns) USING (process, span_id)
    WHERE activity = 'operator' AND cause = 'launch' GROUP BY ALL HAVING count(*) >= 10
)
SELECT window_id, device, greatest(from_ns, start_ns) AS start_ns,
    least(to_ns, start_ns + dur_ns) - greatest(from_ns, start_ns) AS dur_ns,
    CASE WHEN activity = 'runtime' THEN if(event_dur_ns >= $slow_call_ns, 'driver', 'launch')
        WHEN host_ns <= $short_gap_ns OR is_loop AND dur_ns <= $brief_ns THEN brief_cause
        ELSE cause END AS cause,
    event_id, name, top_op, phase, source_file, source_line, source_function, source_exact
FROM spans JOIN reach USING (process, span_id) LEFT JOIN loops USING (window_id, device, from_ns)
UNION ALL BY NAME
FROM (
    SELECT window_id, device, unnest([g.start_ns, to_ns, g.start_ns + host_ns]) AS start_ns,
        unnest([from_ns - g.start_ns, g.start_ns + host_ns - to_ns, g.dur_ns - host_ns]) AS dur_ns,
        unnest([outside, outside, CASE WHEN g.dur_ns - host_ns <= $short_gap_ns THEN 'queued'
            WHEN several THEN 'other-device' ELSE 'unseen' END]) AS cause
    FROM (
        SELECT *, if(host_ns <= $short_gap_ns AND to_ns > from_ns, 'launch', 'unexplained') AS outside
        FROM gaps WHERE to_ns - from_ns < dur_ns
    ) g
) WHERE dur_ns > 0;
