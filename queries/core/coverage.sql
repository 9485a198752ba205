-- title = "What each rank recorded, and how much of it could be linked"
-- grain = "one row per trace and rank"
-- internal = true
-- reads = ["device_events", "runtime_calls", "host_spans", "traces", "devices"]
-- cached = true
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- basis = "`device` if steps are judged by the device's time, `host` if none was used, `missing` if most launches have no device record and no step has them all, or the file was cut off before the first."
-- device_calls = "Device events."
-- device_ns = "Summed time of the device events; overlap counts twice."
-- launched_ns = "The part of that with a recorded launch."
-- op_ns = "The part with an operator."
-- source_ns = "The part with a source in the user's code."
-- launches = "Calls that launch a kernel or a graph."
-- lost_launches = "Those with no device record."
-- host_op_ns = "Host time inside operators."
-- host_source_ns = "The part of that with a source."

WITH parts AS (
    SELECT trace_id, rank, count(*) AS device_calls, sum(dur_ns) AS device_ns,
        sum(dur_ns) FILTER (launch_id IS NOT NULL) AS launched_ns,
        sum(dur_ns) FILTER (op IS NOT NULL) AS op_ns,
        sum(dur_ns) FILTER (source_file IS NOT NULL) AS source_ns
    FROM device_events GROUP BY ALL
    UNION ALL BY NAME
    SELECT trace_id, rank, count(*) AS launches, count(*) FILTER (c.device_events = 0) AS lost_launches,
        (step IS NOT NULL AND lost_launches * 10 <= launches)::INTEGER AS recorded_steps
    FROM runtime_calls c WHERE kind = 'launch' GROUP BY trace_id, rank, step
    UNION ALL BY NAME
    SELECT trace_id, rank, sum(dur_ns) FILTER (activity = 'operator') AS host_op_ns,
        sum(dur_ns) FILTER (activity = 'operator' AND source_file IS NOT NULL) AS host_source_ns
    FROM host_spans GROUP BY ALL
), totals AS (
    SELECT trace_id, rank, coalesce(sum(COLUMNS(* EXCLUDE (trace_id, rank))), 0)::BIGINT
    FROM parts GROUP BY trace_id, rank
)
SELECT trace_id, rank,
    CASE WHEN lost_launches * 2 > launches AND lost_launches > device_calls AND recorded_steps = 0 THEN 'missing'
        WHEN device_calls > 0 THEN 'device'
        WHEN trace_id IN (SELECT trace_id FROM traces JOIN devices USING (trace_id) WHERE cut_off)
            THEN 'missing' ELSE 'host' END AS basis,
    * EXCLUDE (trace_id, rank, recorded_steps)
FROM totals ORDER BY rank, trace_id;
