-- title = "Operator calls and device events in one list, for totals by operator, module or phase"
-- grain = "one row per operator call or device event"
-- internal = true
-- reads = ["ops", "device_events"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- op = "The operator, or the one that launched the device event; NULL if unattributed."
-- step = "Step; NULL outside steps, or if there are none."
-- phase = "Phase of the step."
-- module = "Innermost module; NULL if unattributed."
-- host_ns = "Self time of an operator call; NULL for a device event."
-- device_ns = "Duration of a device event; NULL for an operator call."

SELECT trace_id, rank, name AS op, step, phase, module,
    coalesce(self_ns, 0) AS host_ns, NULL::BIGINT AS device_ns
FROM ops
UNION ALL
SELECT trace_id, rank, op, step, phase, module, NULL, dur_ns FROM device_events;
