-- title = "Time by step"
-- grain = "one row per window and working device"
-- reads = ["window_costs", "windows"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device index; NULL where the host's time is judged."
-- step = "Step; NULL outside steps, or if there are none."
-- role = "As in `windows`."
-- dur_ns = "Length of the step. It is the sum of the five columns that follow."
-- compute_ns = "Kernels other than communication; on the host, operators that are not tiny."
-- exposed_comm_ns = "Communication with no compute beside it."
-- exposed_memory_ns = "Only copies or memsets."
-- input_ns = "Waiting for input."
-- other_ns = "The remaining idle time or host overhead."

SELECT trace_id, rank, device, step, role, w.dur_ns,
    sum(if(cause = 'compute', c.dur_ns, 0))::BIGINT AS compute_ns,
    sum(if(cause = 'communication', c.dur_ns, 0))::BIGINT AS exposed_comm_ns,
    sum(if(cause = 'memory', c.dur_ns, 0))::BIGINT AS exposed_memory_ns,
    sum(if(cause = 'input', c.dur_ns, 0))::BIGINT AS input_ns,
    sum(if(cause IN ('compute', 'communication', 'memory', 'input'), 0, c.dur_ns))::BIGINT AS other_ns
FROM window_costs c JOIN windows w USING (window_id)
GROUP BY ALL ORDER BY rank, trace_id, device, step;
