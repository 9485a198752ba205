-- title = "The periods that are judged: the steps, or the whole recording where there are none"
-- grain = "one row per step, or per trace and rank without steps"
-- reads = ["step_roles", "step_work", "traces", "coverage", "same_rank"]
-- cached = true
-- [columns]
-- window_id = "Counts from 1, in order of time within a trace and rank."
-- rank_id = "Stands for the run and the rank together."
-- run_id = "Run the row belongs to."
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- step = "Step; NULL outside steps, or if there are none."
-- start_ns = "Start."
-- dur_ns = "Length."
-- role = "`warm-up` for leading steps of unusual length or a file that only captures graphs, `partial` for a step that the recording cut short or whose device records are missing or impossible, else `steady`."
-- clock = "`host`; or `device` where the host ran ahead, so that a step ends when its device work does."

WITH limits AS (
    -- A file that was cut off has all its host events, but device records only up to some time.
    -- And beside ranks whose devices are judged, one without device records says nothing.
    SELECT c.trace_id, c.rank, run_id, if(cut_off, max(d.end_ns), NULL) AS known_ns,
        basis <> 'device' AND bool_or(basis = 'device') OVER (PARTITION BY run_id) AS blind
    FROM coverage c JOIN traces t USING (trace_id)
    LEFT JOIN (FROM step_work WHERE place = 'device') d ON same_rank(d, c)
    GROUP BY c.trace_id, c.rank, run_id, cut_off, basis
), whole AS (
    SELECT trace_id, rank, coalesce(min(start_ns) FILTER (backlog), min(start_ns)) AS first_ns,
        max(end_ns) AS end_ns, bool_or(prepares) AS prepares
    FROM step_work GROUP BY ALL HAVING count(step) = 0
)
SELECT row_number() OVER (ORDER BY run_id, w.rank, w.trace_id, start_ns) AS window_id,
    dense_rank() OVER (ORDER BY run_id, w.rank) AS rank_id, run_id, w.trace_id, w.rank, step,
    start_ns, if(known_ns > start_ns, least(dur_ns, known_ns - start_ns), dur_ns) AS dur_ns,
    CASE WHEN role = 'steady' AND (blind OR start_ns + w.dur_ns > known_ns
            AND start_ns > min(start_ns) FILTER (role = 'steady') OVER (PARTITION BY w.trace_id, w.rank))
        THEN 'partial' ELSE role END AS role, clock
FROM (
    FROM step_roles
    UNION ALL
    SELECT trace_id, rank, NULL, first_ns, end_ns - first_ns, if(prepares, 'warm-up', 'steady'), 'host'
    FROM whole WHERE end_ns > first_ns
) w JOIN limits l ON same_rank(l, w) ORDER BY window_id;
