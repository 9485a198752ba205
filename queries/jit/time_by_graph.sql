-- title = "Time by CUDA or HIP graph"
-- grain = "one row per trace, rank and graph; launches with the same kernels count as one graph"
-- reads = ["device_events", "runtime_calls"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- graph = "Counts from 1, in order of first launch."
-- launches = "Launches."
-- nodes = "Recorded kernels, copies and memsets in one launch."
-- device_ns = "Their summed time over all launches; NULL if none were recorded."
-- span_ns = "From each launch's first start to its last end, summed."
-- costliest = "Name of the longest of them."
-- source_file = "File of the user's code that first launches it; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."

WITH launches AS (
    SELECT c.trace_id, c.rank, c.start_ns, c.source_file, c.source_line, c.source_function,
        list_sort(list(d.name)) AS names, count(d.event_id) AS nodes, sum(d.dur_ns) AS device_ns,
        max(d.start_ns + d.dur_ns) - min(d.start_ns) AS span_ns,
        arg_max(d.name, d.dur_ns) AS costliest, max(d.dur_ns) AS longest_ns, c.event_id
    FROM runtime_calls c LEFT JOIN device_events d ON d.trace_id = c.trace_id AND d.launch_id = c.event_id
    WHERE c.name LIKE '%GraphLaunch%' GROUP BY ALL
)
SELECT trace_id, rank, row_number() OVER (PARTITION BY trace_id, rank ORDER BY min(start_ns)) AS graph,
    count(*) AS launches, nodes, sum(device_ns)::BIGINT AS device_ns, sum(span_ns)::BIGINT AS span_ns,
    arg_max(costliest, longest_ns) AS costliest,
    unnest(arg_min(struct_pack(source_file, source_line, source_function), start_ns))
FROM launches GROUP BY trace_id, rank, names, nodes
ORDER BY device_ns DESC NULLS LAST, trace_id, rank, graph;
