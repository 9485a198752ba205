-- title = "How much communication was hidden behind compute"
-- grain = "one row per trace and device that communicated"
-- reads = ["device_summary"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device index."
-- comm_ns = "Time with a communication kernel running. It includes waiting for other ranks."
-- hidden_ns = "The part with a compute kernel beside it."
-- exposed_ns = "The rest."
-- hidden_share = "`hidden_ns` over `comm_ns`, from 0 to 1."

SELECT trace_id, rank, device, comm_ns, comm_ns - exposed_comm_ns AS hidden_ns,
    exposed_comm_ns AS exposed_ns, hidden_ns / comm_ns AS hidden_share
FROM device_summary WHERE comm_ns > 0 ORDER BY rank, trace_id, device;
