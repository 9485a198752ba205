-- title = "What the calls that make the host wait cost a steady step"
-- grain = "one row per rank, reason, direction and place"
-- internal = true
-- reads = ["host_spans", "rank_pace", "step_budget", "device_events", "same_rank", "same_run_rank", "steady"]
-- cached = true
-- params.wake_ns = { default = 100000, doc = "Longest that a sync outlasts the device's work." }
-- [columns]
-- run_id = "Run the row belongs to."
-- rank = "Rank; NULL if unstated."
-- reason = "`sync` or `copy`, as `runtime_calls.blocking`."
-- top_op = "Operator that the program called."
-- phase = "Phase of the step."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- call = "The runtime call in which most time was spent."
-- calls_per_step = "Blocking calls in a step."
-- copies_per_step = "Those that copy. The others wait, often for such a copy."
-- blocked_ns = "Host time in them, per step."
-- bytes_per_step = "Bytes that they copy; NULL if not recorded."
-- direction = "Of the copies."
-- pageable = "Whether any used pageable host memory."
-- transfer_ns = "Device time of these copies that nothing hid, per step."
-- idle_ns = "Idle time that the host could fill if it never waited, shared out by `blocked_ns`."
-- cost_ns = "Their sum: the gain if every blocking call is removed."

WITH copies AS (
    SELECT trace_id, launch_id, sum(dur_ns) AS dur_ns, sum(bytes) AS bytes,
        any_value(direction) AS direction, bool_or(pageable) AS pageable
    FROM device_events WHERE kind = 'copy' AND direction IS DISTINCT FROM 'DtoD' GROUP BY ALL
), last_launch AS (
    SELECT trace_id, rank, max(launch_ns) AS at_ns FROM device_events GROUP BY ALL
), waits AS (
    -- A wait inside a copying operator is for the copy before it.
    SELECT h.*, c.dur_ns AS copy_ns, c.bytes, c.pageable,
        if(activity = 'copy', last_value(c.direction IGNORE NULLS) OVER (PARTITION BY h.trace_id, rank, activity
            ORDER BY span_id), NULL) AS direction
    FROM host_spans h LEFT JOIN copies c ON c.trace_id = h.trace_id AND c.launch_id = h.event_id
    WHERE activity IN ('sync', 'copy')
), sites AS (
    SELECT p.run_id, p.rank, activity AS reason, top_op, phase, source_file, source_line, source_function,
        source_exact, arg_max(name, h.dur_ns) AS call, count(*) / any_value(p.steps) AS calls_per_step,
        count(copy_ns) / any_value(p.steps) AS copies_per_step, sum(h.dur_ns) / any_value(p.steps) AS blocked,
        (sum(bytes) / any_value(p.steps))::BIGINT AS bytes_per_step,
        direction, bool_or(pageable) AS pageable,
        coalesce(sum(least(copy_ns, h.dur_ns)) FILTER (activity = 'copy' AND copy_ns > 0), 0)
            / any_value(lanes) AS copying
    FROM steady(waits) h JOIN rank_pace p USING (rank_id)
    JOIN last_launch l ON same_rank(l, h)
    -- Where work does not repeat, a wait with no launch after it holds nothing up.
    WHERE p.steps > 1 OR h.start_ns <= l.at_ns
    GROUP BY ALL
), room AS (
    SELECT run_id, rank, sum(if(cause = 'memory', per_step_ns, 0)) AS exposed,
        sum(if(cause IN ('sync', 'copy', 'launch', 'cpu', 'python', 'unexplained'), per_step_ns, 0))
            AS fillable,
        sum(if(cause = 'sync', per_step_ns, 0)) AS idle_in_syncs
    FROM step_budget GROUP BY ALL
), costs AS (
    -- A host that never waits runs ahead by the time it saved, until no idle time is left. A sync
    -- that goes on while the device is idle waits for something else, and that wait would stay.
    SELECT s.*, copying * least(1, exposed / greatest(sum(copying) OVER r, 1)) AS transfer,
        sum(blocked - copying) OVER r AS freed,
        greatest(idle_in_syncs - $wake_ns * sum(calls_per_step) OVER r, 0) AS stays,
        (blocked - copying) * greatest(least(freed, fillable) - stays, 0) / greatest(freed, 1) AS idle
    FROM sites s JOIN room ON same_run_rank(room, s)
    WINDOW r AS (PARTITION BY s.run_id, s.rank)
)
SELECT run_id, rank, reason, top_op, phase, source_file, source_line, source_function, source_exact, call,
    calls_per_step, copies_per_step, blocked::BIGINT AS blocked_ns, bytes_per_step, direction, pageable,
    transfer::BIGINT AS transfer_ns, idle::BIGINT AS idle_ns, (transfer + idle)::BIGINT AS cost_ns
FROM costs ORDER BY cost_ns DESC, rank, reason, top_op, direction, source_file, source_line;
