-- title = "Time by module"
-- grain = "one row per trace, rank, module and phase"
-- reads = ["work_items", "work_by"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- module = "Innermost module; NULL if unattributed."
-- phase = "Phase of the step."
-- op_calls = "Operator calls."
-- host_ns = "Self time of the operators on the host."
-- device_calls = "Device events."
-- device_ns = "Summed time of the device events; overlap counts twice."

SELECT trace_id, rank, module, * EXCLUDE (trace_id, rank, module)
FROM work_by(work_items, ['module', 'phase'])
ORDER BY device_ns DESC NULLS LAST, host_ns DESC, trace_id, rank, module, phase;
