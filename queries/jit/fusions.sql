-- title = "Compiled kernels with their operators, lines and time"
-- grain = "one row per trace, rank, region, phase, kernel and set of lines"
-- reads = ["program_work", "fusion_lines", "ops"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- fusion = "Name of the kernel or library call, or the HLO op."
-- region = "As in `compiled_events`."
-- phase = "Phase of the step; `backward` if any of it is."
-- ops = "Its original operators, as far as they are known."
-- lines = "Their lines. The time is theirs together: it cannot be split."
-- modules = "Their modules."
-- input_dims = "Shapes of its longest call's inputs; NULL if not recorded."
-- calls = "Device events, or calls on the host if there are none."
-- host_ns = "Time on the host."
-- device_ns = "Summed time of the device events."

WITH calls AS (
    SELECT w.*, f.* EXCLUDE (trace_id, fusion_id), o.input_dims,
        if(o.top_level, o.dur_ns, NULL) AS call_ns
    FROM program_work w JOIN fusion_lines f USING (trace_id, fusion_id)
    LEFT JOIN ops o ON o.trace_id = w.trace_id AND o.event_id = w.event_id
)
SELECT trace_id, rank, fusion, region, phase, ops, lines,
    list_sort(list_distinct(flatten(list(DISTINCT modules)))) AS modules,
    arg_max(input_dims, call_ns) AS input_dims,
    coalesce(nullif(count(device_ns), 0), count(call_ns)) AS calls,
    sum(host_ns)::BIGINT AS host_ns, sum(device_ns)::BIGINT AS device_ns
FROM calls GROUP BY trace_id, rank, fusion, region, phase, ops, lines
ORDER BY device_ns DESC NULLS LAST, host_ns DESC, trace_id, rank, fusion, region, lines;
