-- title = "Busy, idle and exposed time of each device"
-- grain = "one row per trace and device that did any work"
-- reads = ["device_events"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank that used the device."
-- device = "Device index."
-- span_ns = "First start to last end. It is compute + exposed + idle."
-- busy_ns = "Time with any kernel, copy or memset running, all streams together."
-- idle_ns = "The rest of the span."
-- compute_ns = "Time with a kernel running that is not communication."
-- comm_ns = "Time with a communication kernel running."
-- exposed_comm_ns = "The part of that with no compute beside it."
-- exposed_memory_ns = "Time with only copies or memsets running."

WITH events AS (
    SELECT trace_id, rank, device, start_ns, start_ns + dur_ns AS end_ns, event_id,
        kind = 'kernel' AS kernel, communication
    FROM device_events
), added AS (
    -- An event adds to a union whatever it covers past the latest end before it.
    SELECT *,
        end_ns - greatest(start_ns, max(end_ns) OVER earlier) AS to_busy,
        end_ns - greatest(start_ns, max(if(kernel, end_ns, NULL)) OVER earlier) AS to_kernels,
        end_ns - greatest(start_ns,
            max(if(kernel AND NOT communication, end_ns, NULL)) OVER earlier) AS to_compute,
        end_ns - greatest(start_ns, max(if(communication, end_ns, NULL)) OVER earlier) AS to_comm
    FROM events
    WINDOW earlier AS (PARTITION BY trace_id, rank, device ORDER BY start_ns, event_id
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), unions AS (
    SELECT trace_id, rank, device, max(end_ns) - min(start_ns) AS span_ns,
        sum(greatest(to_busy, 0))::BIGINT AS busy_ns,
        sum(if(kernel, greatest(to_kernels, 0), 0))::BIGINT AS kernels_ns,
        sum(if(kernel AND NOT communication, greatest(to_compute, 0), 0))::BIGINT AS compute_ns,
        sum(if(communication, greatest(to_comm, 0), 0))::BIGINT AS comm_ns
    FROM added GROUP BY ALL
)
SELECT trace_id, rank, device, span_ns, busy_ns, span_ns - busy_ns AS idle_ns, compute_ns, comm_ns,
    kernels_ns - compute_ns AS exposed_comm_ns, busy_ns - kernels_ns AS exposed_memory_ns
FROM unions ORDER BY rank, trace_id, device;
