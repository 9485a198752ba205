-- title = "Time by module, with that of the modules inside it"
-- grain = "one row per trace, rank and module path, in the order of the tree"
-- reads = ["program_work"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- module = "Path, such as `layers.3.attn`; NULL for work outside any module."
-- depth = "Parts of the path."
-- host_ns = "Self time of the operators in it, at any depth."
-- device_ns = "Summed time of the device events in it, at any depth."
-- own_host_ns = "The part of `host_ns` that is in no module further in. A kernel that fuses several modules counts here, for the one around them."
-- own_device_ns = "The same part of `device_ns`."

WITH own AS (
    SELECT trace_id, rank, split(module, '.') AS parts, sum(host_ns) AS host_ns, sum(device_ns) AS device_ns
    FROM program_work GROUP BY ALL
), levels AS (
    SELECT *, unnest(if(parts IS NULL, [0], range(1, len(parts) + 1))) AS depth,
        coalesce(len(parts), 0) AS own_depth
    FROM own
)
SELECT trace_id, rank, array_to_string(parts[:depth], '.') AS module, depth,
    sum(host_ns)::BIGINT AS host_ns, sum(device_ns)::BIGINT AS device_ns,
    sum(host_ns) FILTER (depth = own_depth)::BIGINT AS own_host_ns,
    sum(device_ns) FILTER (depth = own_depth)::BIGINT AS own_device_ns
FROM levels GROUP BY trace_id, rank, module, depth
ORDER BY trace_id, rank,
    list_transform(split(module, '.'), lambda part: (try_cast(part AS BIGINT), part)) NULLS LAST;
