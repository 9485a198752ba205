-- title = "Work that was launched and has not started"
-- grain = "one row per stream and moment at which its queue changed"
-- reads = ["device_events"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device index."
-- stream = "Stream or queue."
-- ts_ns = "The moment."
-- depth = "Events waiting from then on. Those without a recorded launch are not counted."

SELECT trace_id, rank, device, stream, ts_ns,
    (sum(sum(change)) OVER (PARTITION BY trace_id, rank, device, stream ORDER BY ts_ns))::BIGINT AS depth
FROM (
    SELECT trace_id, rank, device, stream, unnest([least(launch_ns, start_ns), start_ns]) AS ts_ns,
        unnest([1, -1]) AS change
    FROM device_events WHERE launch_ns IS NOT NULL
) GROUP BY trace_id, rank, device, stream, ts_ns ORDER BY rank, trace_id, device, stream, ts_ns;
