-- title = "Communication as each rank recorded it, with the calls that should belong together"
-- grain = "one row per communication kernel, or call of gloo, MPI or XLA on the host"
-- internal = true
-- reads = ["communication", "kernels", "steps", "traces"]
-- cached = true
-- [columns]
-- run_id = "Run the row belongs to."
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device index; NULL for gloo and MPI."
-- event_id = "The kernel or the host's event."
-- step = "Step; NULL outside steps, or if there are none."
-- name = "As in `collectives`."
-- process_group = "Name of the group; NULL if unrecorded."
-- group_size = "Its members; NULL if unrecorded."
-- bytes = "The larger of its input and output; NULL if unrecorded."
-- gathered_bytes = "One member's share of those, where only that is recorded."
-- start_ns = "Start on the file's own clock."
-- dur_ns = "Duration."
-- wall_ns = "Start in wall time, on the rank's own clock."
-- on_host = "It is no kernel."
-- joint = "No member can finish before all have arrived."
-- family = "The same for calls of one group and kind, in any step."
-- candidate = "The same for calls of one group, kind and size that have the same place in a step; NULL for point-to-point calls. `collectives` checks it against the clocks."
-- even = "All made equally many such calls in the step."
-- orderly = "Order can be trusted: that holds, and their group is named or not one of several."

WITH calls AS (
    SELECT c.*, k.step, coalesce(launch_ns, c.start_ns) AS issued_ns
    FROM communication c JOIN (FROM kernels WHERE communication) k USING (trace_id, event_id)
    UNION ALL
    SELECT c.*, if(c.start_ns < s.start_ns + s.dur_ns, step, NULL), c.start_ns
    FROM (FROM communication WHERE on_host) c
    ASOF LEFT JOIN steps s
        ON hash(s.trace_id, s.rank) = hash(c.trace_id, c.rank) AND c.start_ns >= s.start_ns
), named AS (
    -- Only in the kinds that are listed must every member give the same size.
    SELECT c.*, run_id, coalesce(base_ns, 0) AS base_ns,
        hash(run_id, on_host, process_group, series, collective) AS family,
        hash(family, sequence, if(sequence IS NULL, step, NULL),
            if(collective IN ('all_reduce', 'broadcast', 'reduce'), bytes, NULL)) AS queue
    FROM calls c JOIN traces USING (trace_id)
), placed AS (
    SELECT *, row_number() OVER (mine ORDER BY base_ns + issued_ns, start_ns, event_id) AS position,
        count(*) OVER mine AS total
    FROM named WINDOW mine AS (PARTITION BY run_id, queue, rank, device)
)
SELECT run_id, trace_id, rank, device, event_id, step, collective AS name, process_group, group_size,
    bytes, member_bytes AS gathered_bytes, start_ns, dur_ns, base_ns + start_ns AS wall_ns, on_host,
    collective NOT IN ('broadcast', 'reduce', 'gather', 'scatter', 'send_recv') AS joint, family,
    if(collective = 'send_recv', NULL, dense_rank() OVER (ORDER BY run_id, queue, position)) AS candidate,
    min(total) OVER everyone = max(total) OVER everyone AS even, even AND group_known AS orderly
FROM placed WINDOW everyone AS (PARTITION BY run_id, queue);
