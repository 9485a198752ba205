-- title = "The periods that are judged: the steps, or the whole recording where there are none"
-- grain = "one row per step, or per trace and rank without steps"
-- reads = ["traces", "steps", "host_spans", "device_events", "coverage"]
-- cached = true
-- params.slow_ratio = { default = 1.25, doc = "A leading step this much over the later median is warm-up; a device this much slower sets the clock." }
-- params.backlog_ns = { default = 1000000, doc = "Queue wait that shows unrecorded work." }
-- [columns]
-- window_id = "Counts from 1, in order of time within a trace and rank."
-- rank_id = "Stands for the run and the rank together."
-- run_id = "Run the row belongs to."
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- step = "Step; NULL outside steps, or if there are none."
-- start_ns = "Start."
-- dur_ns = "Length."
-- role = "`warm-up` for leading steps of unusual length or a file that only captures graphs, `partial` for a step that the recording cut short or whose device records are missing, else `steady`."
-- clock = "`host`; or `device` where the host ran ahead, so that a step ends when its device work does."

WITH host AS (
    SELECT trace_id, rank, step, min(start_ns) AS start_ns, max(start_ns + dur_ns) AS end_ns,
        count(*) FILTER (activity IN ('operator', 'runtime')) AS calls,
        bool_and(activity = 'compile') AS prepares, bool_or(activity = 'compile') AS compiles
    FROM host_spans GROUP BY ALL
), device AS (
    -- A first event that sat in the queue was behind work that the file does not hold.
    SELECT trace_id, rank, step, min(start_ns) AS start_ns, max(start_ns + dur_ns) AS end_ns,
        least(sum(dur_ns), max(start_ns + dur_ns) - min(start_ns)) AS work_ns,
        arg_min(start_ns - launch_ns - launch_dur_ns, start_ns) > $backlog_ns AS backlog
    FROM device_events GROUP BY ALL
), limits AS (
    -- A file that was cut off has all its host events, but device records only up to some time.
    -- And beside ranks whose devices are judged, one without device records says nothing.
    SELECT c.trace_id, c.rank, run_id, if(cut_off, max(d.end_ns), NULL) AS known_ns,
        basis <> 'device' AND bool_or(basis = 'device') OVER (PARTITION BY run_id) AS blind
    FROM coverage c JOIN traces t USING (trace_id)
    LEFT JOIN device d ON d.trace_id = c.trace_id AND d.rank IS NOT DISTINCT FROM c.rank
    GROUP BY c.trace_id, c.rank, run_id, cut_off, basis
), whole AS (
    SELECT trace_id, rank, coalesce(min(start_ns) FILTER (backlog), min(start_ns)) AS first_ns,
        max(end_ns) AS end_ns, bool_or(prepares) AS prepares
    FROM (FROM host UNION ALL BY NAME FROM device) GROUP BY ALL HAVING count(step) = 0
), recorded AS (
    -- Where the host runs far ahead, its markers say nothing of the pace.
    SELECT s.*, s.start_ns + s.dur_ns AS end_ns, coalesce(h.calls, 0) AS calls,
        -- `dltoolkit record` has skipped the warm-up already.
        s.step >= 2 AND NOT coalesce(compiles, false) AND s.trace_id IN (
            SELECT trace_id FROM traces WHERE json_exists(metadata, '$.recording.lines')) AS warm,
        row_number() OVER (r ORDER BY s.start_ns) AS place,
        median(work_ns) OVER r > $slow_ratio * median(s.dur_ns) OVER r
            OR max(d.end_ns) OVER r - min(d.start_ns) OVER r
            > $slow_ratio * (max(s.start_ns + s.dur_ns) OVER r - min(s.start_ns) OVER r) AS ahead,
        if(ahead, max(d.end_ns) OVER (r ORDER BY s.start_ns), NULL) AS done_ns
    FROM steps s
    LEFT JOIN host h
        ON h.trace_id = s.trace_id AND h.rank IS NOT DISTINCT FROM s.rank AND h.step = s.step
    LEFT JOIN device d
        ON d.trace_id = s.trace_id AND d.rank IS NOT DISTINCT FROM s.rank AND d.step = s.step
    WINDOW r AS (PARTITION BY s.trace_id, s.rank)
), marked AS (
    SELECT trace_id, rank, step, place, warm, if(ahead, 'device', 'host') AS clock,
        greatest(start_ns, lag(done_ns) OVER in_order) AS first_ns,
        greatest(end_ns, done_ns) - first_ns AS dur_ns,
        lead(place) OVER in_order IS NULL AND calls * 4 < min(calls) OVER (
            in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS partial
    FROM recorded WINDOW in_order AS (PARTITION BY trace_id, rank ORDER BY place)
), compared AS (
    -- A first step can also be short, while the host fills the device's empty queue. A slow one
    -- is no warm-up if its like comes back later.
    SELECT *, median(dur_ns) FILTER (place > 1 AND NOT partial)
            OVER (PARTITION BY trace_id, rank) AS usual_ns,
        max(dur_ns) FILTER (place * 2 > total AND place > 2) OVER (PARTITION BY trace_id, rank)
            AS late_ns,
        dur_ns > $slow_ratio * usual_ns AND NOT warm
            AND NOT coalesce(late_ns > 2 * usual_ns AND late_ns * 2 > dur_ns, false)
            OR place = 1 AND dur_ns * 2 < usual_ns AND total > 3 AS unusual
    FROM (SELECT *, count(*) OVER (PARTITION BY trace_id, rank) AS total FROM marked)
)
SELECT row_number() OVER (ORDER BY run_id, w.rank, w.trace_id, start_ns) AS window_id,
    dense_rank() OVER (ORDER BY run_id, w.rank) AS rank_id, run_id, w.trace_id, w.rank, step,
    start_ns, if(known_ns > start_ns, least(dur_ns, known_ns - start_ns), dur_ns) AS dur_ns,
    CASE WHEN role = 'steady' AND (blind OR start_ns + w.dur_ns > known_ns
            AND start_ns > min(start_ns) FILTER (role = 'steady') OVER (PARTITION BY w.trace_id, w.rank))
        THEN 'partial' ELSE role END AS role, clock
FROM (
    SELECT trace_id, rank, step, first_ns AS start_ns, dur_ns,
        CASE WHEN partial THEN 'partial'
            WHEN bool_and(unusual) OVER (PARTITION BY trace_id, rank ORDER BY place) THEN 'warm-up'
            ELSE 'steady' END AS role, clock
    FROM compared
    UNION ALL
    SELECT trace_id, rank, NULL, first_ns, end_ns - first_ns, if(prepares, 'warm-up', 'steady'), 'host'
    FROM whole WHERE end_ns > first_ns
) w JOIN limits l ON l.trace_id = w.trace_id AND l.rank IS NOT DISTINCT FROM w.rank ORDER BY window_id;
