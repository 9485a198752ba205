-- title = "Time and bytes moved for each tensor"
-- grain = "one row per storage that a step of PyTorch, or one run of an XLA program, touches"
-- empty = "It needs a dataflow graph: use `dltoolkit record`, or give PyTorch's execution trace with --with."
-- reads = ["dataflow_nodes", "dataflow_uses", "dataflow_steps"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- storage_id = "As in `dataflow_uses` and `tensors`."
-- shape = "Of its largest view."
-- dtype = "Likewise."
-- device = "Where it is."
-- time_ns = "Its part of the time of the operators that touch it, shared out by bytes."
-- read_bytes = "Bytes that top-level operators read from it."
-- written_bytes = "Bytes that they wrote to it."
-- reads = "Operators that read it."
-- writes = "Operators that wrote to it."
-- producer = "The operator that made it; NULL if it is older than the step."
-- module = "Module of that operator, or of the first that touched it."
-- source_file = "File of the user's code, likewise."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."

WITH touched AS (
    SELECT n.*, access, storage_id, creates, shape, dtype, device, bytes
    FROM dataflow_nodes n JOIN dataflow_uses USING (trace_id, node_id)
    LEFT JOIN dataflow_steps s USING (trace_id)
    WHERE top_level AND access IN ('read', 'write')
        AND if(region IS NULL, n.step IS NOT DISTINCT FROM s.step, calls > 0)
    -- An operator reads `x * x` once.
    QUALIFY row_number() OVER (
        PARTITION BY trace_id, node_id, access, storage_id, storage_offset, shape, strides) = 1
), shares AS (
    SELECT *, time_ns * (bytes / nullif(sum(bytes) OVER (PARTITION BY trace_id, node_id), 0)) AS part_ns
    FROM touched
)
SELECT trace_id, any_value(rank) AS rank, storage_id, arg_max(shape, (bytes, -node_id)) AS shape,
    arg_max(dtype, (bytes, -node_id)) AS dtype, any_value(device) AS device,
    sum(part_ns)::BIGINT AS time_ns,
    sum(if(access = 'read', bytes, 0))::BIGINT AS read_bytes,
    sum(if(access = 'write', bytes, 0))::BIGINT AS written_bytes,
    count(DISTINCT node_id) FILTER (access = 'read') AS reads,
    count(DISTINCT node_id) FILTER (access = 'write') AS writes,
    any_value(name) FILTER (creates) AS producer,
    arg_min_null(COLUMNS('^(module|source_.*)$'), node_id)
FROM shares GROUP BY trace_id, storage_id ORDER BY 7 DESC NULLS LAST, trace_id, storage_id;
