-- title = "Communication as each rank recorded it, with the calls that should belong together"
-- grain = "one row per communication kernel, or call of gloo, MPI or XLA on the host"
-- internal = true
-- reads = ["kernels", "events", "host_spans", "steps", "traces"]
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
-- candidate = "The same for calls of one group, kind and size that have the same place in a step; NULL for point-to-point calls. `collectives` checks it against the clocks."
-- orderly = "Order can be trusted: all made equally many such calls in the step, and their group is named or not one of several."

WITH calls AS (
    SELECT trace_id, rank, device, event_id, step, name, op, top_op, op_id, launch_id, start_ns, dur_ns,
        coalesce(launch_ns, start_ns) AS issued_ns, false AS on_host
    FROM kernels WHERE communication AND dur_ns IS NOT NULL
    UNION ALL BY NAME
    SELECT e.trace_id, e.rank, try_cast(args ->> 'device_ordinal' AS BIGINT) AS device, event_id,
        if(e.start_ns < s.start_ns + s.dur_ns, step, NULL) AS step, name, name AS op, e.start_ns, e.dur_ns,
        e.start_ns AS issued_ns, true AS on_host
    FROM (
        FROM events WHERE kind IN ('op', 'annotation') AND dur_ns IS NOT NULL
            AND (name ^@ 'gloo:' OR name ^@ 'mpi:'
                OR name IN (SELECT name FROM host_spans WHERE activity = 'communication'))
    ) e
    ASOF LEFT JOIN steps s
        ON hash(s.trace_id, s.rank) = hash(e.trace_id, e.rank) AND e.start_ns >= s.start_ns
), notes AS (
    -- Depending on its version, PyTorch describes a kernel in the kernel's own arguments, in its
    -- operator's, or in an annotation such as `nccl:all_reduce` inside that.
    SELECT trace_id, call_id AS event_id,
        arg_min(args, event_id <> call_id) FILTER (json_exists(args, 'Collective name')) AS stated,
        any_value(args) FILTER (event_id = call_id) AS own,
        any_value(args) FILTER (event_id = call_id AND on_host) AS hosted
    FROM (SELECT trace_id, on_host, event_id AS call_id, unnest([event_id, op_id]) AS event_id FROM calls)
    JOIN events USING (trace_id, event_id) GROUP BY ALL
), marks AS (
    SELECT trace_id, parent_id AS op_id, min(name) AS mark, arg_min(args, name) AS marked
    FROM events WHERE name ^@ 'nccl:' AND kind IN ('op', 'annotation') GROUP BY ALL
), described AS (
    SELECT c.*, run_id, coalesce(base_ns, 0) AS base_ns, coalesce(marked, hosted) AS shaped,
        own ->> 'long_name' AS hlo, stated ->> 'Seq' AS sequence,
        coalesce(stated ->> 'Process Group Name', stated ->> 'Process Group ID') AS process_group,
        stated ->> 'Process Group Ranks' AS members,
        try_cast(metadata ->> '$.distributedInfo.pg_count' AS INTEGER) AS groups,
        regexp_extract(replace(replace(
                lower(concat_ws(' ', stated ->> 'Collective name', mark, top_op, op, c.name)), '_', ''), '-', ''),
            'allreduce|psum|pmax|pmin|allgather|reducescatter|alltoall|barrier|broadcast|send|recv|permute|reduce|gather|scatter'
        ) AS word,
        coalesce(try_cast(stated ->> 'Group size' AS INTEGER),
            try_cast(regexp_extract(hlo, 'replica_groups=\[\d+,(\d+)\]', 1) AS INTEGER),
            len(split(nullif(regexp_extract(hlo, 'replica_groups=\{\{([\d,]+)\}', 1), ''), ',')),
            if(groups = 1, world_size, NULL))::INTEGER AS group_size,
        regexp_extract(if(contains(c.name, '-done'), NULL, hlo), '^\S+ = (\w+\[[\d,]*\])', 1) AS result,
        lower(coalesce(stated ->> 'dtype', shaped ->> '$."Input type"[0]', split_part(result, '[', 1))) AS dtype,
        greatest(try_cast(stated ->> 'In msg nelems' AS DOUBLE),
            try_cast(stated ->> 'Out msg nelems' AS DOUBLE)) AS stated_elements,
        try_cast(coalesce(shaped ->> '$."Input Dims"[0]', regexp_extract(result, '\[.*')) AS DOUBLE[]) AS dims,
        if(dims = [], 1, list_product(dims)) AS elements,
        try_cast(coalesce(stated_elements, elements) * CASE
            WHEN regexp_matches(dtype, 'complex.?double|c128') THEN 16
            WHEN regexp_matches(dtype, 'double|long|64|complex.?float') THEN 8
            WHEN regexp_matches(dtype, 'half|16|short') THEN 2
            WHEN regexp_matches(dtype, 'char|byte|bool|pred|8') THEN 1
            WHEN regexp_matches(dtype, 'float|int|32') THEN 4 END AS BIGINT) AS size,
        stated_elements IS NULL AND word = if(hlo IS NULL, 'allgather', 'reducescatter') AS one_share,
        if(producer = 'xla', op, NULL) AS instruction
    FROM calls c JOIN traces USING (trace_id) LEFT JOIN notes USING (trace_id, event_id)
    LEFT JOIN marks USING (trace_id, op_id)
), named AS (
    SELECT * REPLACE (CASE WHEN word IN ('allreduce', 'psum', 'pmax', 'pmin') THEN 'all_reduce'
            WHEN word IN ('send', 'recv', 'permute') THEN 'send_recv'
            WHEN word = 'allgather' THEN 'all_gather' WHEN word = 'alltoall' THEN 'all_to_all'
            WHEN word = 'reducescatter' THEN 'reduce_scatter' WHEN word = '' THEN 'unknown'
            ELSE word END AS name),
        -- Only in these must every member give the same size.
        hash(run_id, on_host, process_group, members, word, instruction, sequence,
            if(sequence IS NULL, step, NULL),
            if(word IN ('allreduce', 'broadcast', 'reduce'), size, NULL)) AS series
    FROM described
), placed AS (
    SELECT *, row_number() OVER (mine ORDER BY base_ns + issued_ns, start_ns, event_id) AS position,
        count(*) OVER mine AS total
    FROM named WINDOW mine AS (PARTITION BY run_id, series, rank, device)
)
SELECT run_id, trace_id, rank, device, event_id, step, name, process_group, group_size,
    if(one_share, NULL, size) AS bytes, if(one_share, size, NULL) AS gathered_bytes, start_ns, dur_ns,
    base_ns + start_ns AS wall_ns, on_host,
    name NOT IN ('broadcast', 'reduce', 'gather', 'scatter', 'send_recv') AS joint,
    if(name = 'send_recv', NULL, dense_rank() OVER (ORDER BY run_id, series, position)) AS candidate,
    min(total) OVER everyone = max(total) OVER everyone
        AND (process_group IS NOT NULL OR coalesce(groups, 1) = 1) AS orderly
FROM placed WINDOW everyone AS (PARTITION BY run_id, series);
