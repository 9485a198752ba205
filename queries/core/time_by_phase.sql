-- title = "Time by phase"
-- grain = "one row per trace, rank and phase"
-- reads = ["work_items", "work_by"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- phase = "Phase of the step; NULL for device work without a launch."
-- op_calls = "Operator calls."
-- host_ns = "Self time of the operators on the host."
-- device_calls = "Device events."
-- device_ns = "Summed time of the device events; overlap counts twice."

FROM work_by(work_items, ['phase'])
ORDER BY device_ns DESC NULLS LAST, host_ns DESC, trace_id, rank, phase;
