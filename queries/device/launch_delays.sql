-- title = "How long each device event waited after its launch"
-- grain = "one row per device event with a recorded launch"
-- reads = ["device_events", "runtime_calls"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device index."
-- stream = "Stream or queue."
-- event_id = "The device event."
-- name = "Its name."
-- call = "The runtime call that launched it."
-- call_ns = "Duration of that call."
-- dur_ns = "Duration of the device event."
-- delay_ns = "Its start less the call's end; negative if it started before the call returned."

SELECT e.trace_id, e.rank, device, stream, e.event_id, e.name, c.name AS call, c.dur_ns AS call_ns,
    e.dur_ns, e.start_ns - c.start_ns - c.dur_ns AS delay_ns
FROM device_events e JOIN runtime_calls c ON c.trace_id = e.trace_id AND c.event_id = e.launch_id
ORDER BY e.rank, e.trace_id, e.start_ns, e.event_id;
