-- title = "What each device was doing at every moment of each window"
-- grain = "one row per stretch between two starts or ends on a working device"
-- internal = true
-- reads = ["device_events", "working_devices", "windows", "same_rank"]
-- cached = true
-- [columns]
-- window_id = "Row of `windows`."
-- device = "Device index."
-- start_ns = "Start."
-- dur_ns = "Length."
-- state = "`compute`, `communication` (no compute beside it), `memory` (only copies or memsets) or `idle`."
-- next_id = "`event_id` of the next device event to start or end; NULL after the last."
-- ready_ns = "When that event's launch call returned. Far in the past if it was launched before the recording; NULL if launches are unknown."

WITH lanes AS (
    SELECT d.*, row_number() OVER (ORDER BY d.trace_id, d.rank, device)::INTEGER AS lane,
        launched_ns
    FROM working_devices d LEFT JOIN (
        -- Work without a launch is older than the recording only if it runs before this. Later,
        -- the profiler has missed its launch, and the next recorded one bounds when that was.
        SELECT trace_id, rank, min(start_ns) AS launched_ns FROM device_events
        WHERE launch_ns IS NOT NULL GROUP BY ALL) c ON same_rank(c, d)
), edges AS (
    -- Each start adds and each end subtracts, so a running sum counts what is open. The three
    -- kinds of work have 20 bits each of one number.
    SELECT lane, e.device, unnest([start_ns, start_ns + dur_ns]) AS at_ns,
        unnest([1, -1]) * CASE WHEN kind <> 'kernel' THEN 1 WHEN communication THEN 1048576
            ELSE 1099511627776 END AS work,
        0 AS window_id, event_id,
        coalesce(launch_ns + launch_dur_ns, if(start_ns < launched_ns, -9223372036854775807, NULL)) AS ready_ns
    FROM device_events e JOIN lanes l
        ON same_rank(l, e) AND l.device = e.device
    UNION ALL
    SELECT lane, device, unnest([start_ns, start_ns + dur_ns]), 0,
        unnest([window_id, -window_id]), NULL, NULL
    FROM windows w JOIN lanes l ON same_rank(l, w)
), swept AS (
    SELECT sum(window_id) OVER sweep AS open_window, device, at_ns AS start_ns,
        lead(at_ns) OVER sweep - at_ns AS dur_ns, sum(work) OVER sweep AS open_work,
        lead(event_id IGNORE NULLS) OVER sweep AS next_id,
        lead(ready_ns IGNORE NULLS) OVER sweep AS ready_ns
    FROM edges WINDOW sweep AS (PARTITION BY lane ORDER BY at_ns ROWS UNBOUNDED PRECEDING)
)
SELECT open_window::BIGINT AS window_id, device, start_ns, dur_ns,
    CASE WHEN open_work = 0 THEN 'idle' WHEN open_work < 1048576 THEN 'memory'
        WHEN open_work < 1099511627776 THEN 'communication' ELSE 'compute' END AS state,
    next_id, ready_ns
FROM swept WHERE dur_ns > 0 AND open_window > 0;
