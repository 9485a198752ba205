-- title = "Devices that take part in the work"
-- grain = "one row per trace, rank and device with a twentieth of the busiest one's time"
-- internal = true
-- reads = ["device_events", "coverage", "same_rank"]
-- cached = true
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device index."

SELECT d.trace_id, d.rank, device
FROM device_events d
SEMI JOIN (FROM coverage WHERE basis = 'device') c ON same_rank(c, d)
GROUP BY d.trace_id, d.rank, device
QUALIFY sum(dur_ns) * 20 >= max(sum(dur_ns)) OVER (PARTITION BY d.trace_id, d.rank)
ORDER BY ALL;
