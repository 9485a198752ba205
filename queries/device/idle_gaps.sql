-- title = "Idle gaps of each device"
-- grain = "one row per gap, cut at the edges of steps"
-- reads = ["device_states", "windows"]
-- params.latency_ns = { default = 50000, doc = "A delay this short after a launch is part of it." }
-- [columns]
-- window_id = "Row of `windows`."
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device index."
-- step = "Step; NULL outside steps, or if there are none."
-- start_ns = "Start."
-- dur_ns = "Length."
-- host_ns = "The first part of the gap, in which the host had not yet issued the next work."
-- next_id = "`event_id` of the device event that ended the gap; NULL after the last."

SELECT window_id, trace_id, rank, device, step, s.start_ns, s.dur_ns,
    CASE WHEN ready_ns <= s.start_ns THEN 0
        WHEN ready_ns < s.start_ns + s.dur_ns - $latency_ns THEN ready_ns - s.start_ns
        ELSE s.dur_ns END AS host_ns,
    next_id
FROM device_states s JOIN windows USING (window_id) WHERE state = 'idle';
