-- title = "Why each stream stood still between its own events"
-- grain = "one row per stream and reason; other streams may have been busy meanwhile"
-- reads = ["device_events"]
-- params.kernel_wait_ns = { default = 30000, doc = "Gaps under this are kernel waits." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device index."
-- stream = "Stream or queue."
-- reason = "`host wait` if the next launch began after the last event ended, else `kernel wait` if the gap is short, else `other`."
-- gaps = "How many."
-- total_ns = "Their time."

SELECT trace_id, rank, device, stream,
    CASE WHEN launch_ns > free_ns THEN 'host wait'
        WHEN start_ns - free_ns < $kernel_wait_ns THEN 'kernel wait' ELSE 'other' END AS reason,
    count(*) AS gaps, sum(start_ns - free_ns)::BIGINT AS total_ns
FROM (
    SELECT *, max(start_ns + dur_ns) OVER (PARTITION BY trace_id, rank, device, stream
        ORDER BY start_ns, event_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS free_ns
    FROM device_events
) WHERE start_ns > free_ns GROUP BY ALL ORDER BY rank, trace_id, device, stream, reason;
