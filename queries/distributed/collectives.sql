-- title = "Collectives matched across ranks and devices, and split into waiting and transfer"
-- grain = "one row per rank's or device's part in a collective"
-- reads = ["comm_calls", "clock_offsets", "traces"]
-- cached = true
-- params.together_ns = { default = 1000000, doc = "Parts that end within this of each other need not overlap." }
-- [columns]
-- run_id = "Run the row belongs to."
-- collective_id = "The same for all parts of a collective; counts from 1 in order of time."
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device index; NULL for gloo and MPI."
-- event_id = "The kernel or the host's event."
-- step = "Step; NULL outside steps, or if there are none."
-- name = "`all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `barrier`, `broadcast`, `reduce`, `gather`, `scatter`, `send_recv` or `unknown`."
-- process_group = "Name of the group; NULL if unrecorded."
-- group_size = "Its members; NULL if unknown."
-- parts = "Members that were matched. 1 for a point-to-point call, and where no match is certain."
-- bytes = "The larger of its input and output; NULL if unrecorded."
-- start_ns = "Start on the file's own clock."
-- dur_ns = "Duration."
-- arrival_ns = "Start in wall time, less the rank's offset in `clock_offsets`."
-- wait_ns = "Until the last of the matched parts arrived; NULL if there is only one."
-- transfer_ns = "The rest, which includes any waiting for ranks that are missing; NULL likewise."
-- last = "It arrived last; NULL likewise."

WITH aligned AS (
    SELECT c.*, wall_ns - coalesce(offset_ns, 0) AS arrival_ns, arrival_ns + dur_ns AS end_ns,
        coalesce(spread_ns, 0) AS spread_ns, row_number() OVER (ORDER BY trace_id, event_id) AS part
    FROM comm_calls c LEFT JOIN clock_offsets USING (run_id, rank)
), checked AS (
    -- The members of a group make its calls in one order. But order pairs wrongly where records are
    -- lost or groups are unnamed, so most of such pairs must be seen to run at the same time: for
    -- more than a touch, unless they also end together. A host's threads end loosely.
    SELECT candidate, min(end_ns) - max(arrival_ns) AS shared_ns, max(end_ns) - min(end_ns) AS ragged_ns,
        shared_ns >= ragged_ns // 100 OR bool_and(orderly) AND (ragged_ns <= $together_ns
            OR NOT bool_and(joint) OR bool_and(on_host) AND shared_ns > -max(spread_ns)) AS seen
    FROM aligned WHERE candidate IS NOT NULL GROUP BY candidate, family
    HAVING count(*) BETWEEN 2 AND coalesce(min(group_size), 1e9)
    QUALIFY seen OR bool_and(even) AND (avg(seen::INTEGER) OVER (PARTITION BY family) >= 0.5
        OR count(process_group) = count(*))
), matched AS (
    SELECT a.*, coalesce(c.candidate, -part) AS match, count(*) OVER together AS parts,
        min(arrival_ns) OVER together AS first_ns, max(arrival_ns) OVER together AS last_ns,
        part = arg_max(part, (arrival_ns, part)) OVER together AS last
    FROM aligned a LEFT JOIN checked c USING (candidate)
    WINDOW together AS (PARTITION BY coalesce(c.candidate, -part))
), waited AS (
    -- The root of a broadcast may leave before the others come, and then it did not wait for them.
    SELECT m.*, if(parts > 1, least(if(joint, last_ns, seen_ns) - m.arrival_ns, dur_ns), NULL) AS wait_ns,
        coalesce(group_size, if(parts >= coalesce(world_size, 2), parts, NULL))::INTEGER AS members
    FROM matched m JOIN (SELECT trace_id, world_size FROM traces) USING (trace_id)
    ASOF LEFT JOIN (SELECT match, arrival_ns AS seen_ns FROM matched WHERE NOT joint) s
        ON s.match = m.match AND m.end_ns >= seen_ns
)
SELECT run_id, dense_rank() OVER (ORDER BY run_id, first_ns, match) AS collective_id, trace_id, rank,
    device, event_id, step, name, process_group, members AS group_size, parts,
    coalesce(bytes, try(gathered_bytes * members)) AS bytes, start_ns, dur_ns, arrival_ns, wait_ns,
    dur_ns - wait_ns AS transfer_ns, if(parts > 1, last, NULL) AS last
FROM waited ORDER BY collective_id, rank, device;
