-- title = "Where a tensor comes from, and where it goes"
-- grain = "one row per top-level operator and storage that it writes, near the given storage"
-- empty = "It needs a dataflow graph: use `dltoolkit record`, or give PyTorch's execution trace with --with. The storage must be one of `tensor_traffic`."
-- reads = ["dataflow_nodes", "dataflow_uses", "tensor_traffic"]
-- params.storage_id = { default = -1, doc = "As in `tensor_traffic` or `tensors`; -1 is the costliest." }
-- params.depth = { default = 3, doc = "Operators to follow in each direction." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- distance = "0 for an operator that writes the storage, below for its ancestors, above for what follows."
-- node_id = "The operator, in `dataflow_nodes`."
-- name = "Its name."
-- inputs = "The storages that it reads."
-- storage_id = "A storage that it writes; NULL if there is none."
-- shape = "Shape of what it writes there."
-- dtype = "Its type."
-- time_ns = "What one call costs."
-- step = "Step; NULL outside steps, or if there are none."
-- phase = "Phase of the step."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "Line in it."
-- source_function = "Function of that line."

WITH RECURSIVE uses AS (
    FROM dataflow_uses SEMI JOIN (FROM dataflow_nodes WHERE top_level) USING (trace_id, node_id)
    WHERE access IN ('read', 'write')
), edges AS (
    SELECT DISTINCT trace_id, w.node_id AS writer, r.node_id AS reader
    FROM (FROM uses WHERE access = 'write') w
    JOIN (FROM uses WHERE access = 'read') r USING (trace_id, storage_id, version)
), own AS (
    FROM uses WHERE storage_id = $storage_id OR $storage_id < 0 AND (trace_id, storage_id) IN (
        SELECT (trace_id, arg_max(storage_id, (time_ns, -storage_id))) FROM tensor_traffic
        WHERE time_ns IS NOT NULL GROUP BY trace_id)
), earlier AS (
    SELECT trace_id, node_id, 0 AS distance FROM own WHERE access = 'write'
    UNION
    SELECT e.trace_id, writer, distance - 1
    FROM earlier n JOIN edges e ON e.trace_id = n.trace_id AND reader = node_id WHERE -distance < $depth
), later AS (
    SELECT trace_id, node_id, 1 AS distance FROM own WHERE access = 'read' AND $depth > 0
    UNION
    SELECT e.trace_id, reader, distance + 1
    FROM later n JOIN edges e ON e.trace_id = n.trace_id AND writer = node_id WHERE distance < $depth
), near AS (
    SELECT trace_id, node_id, arg_min(distance, (abs(distance), distance)) AS distance
    FROM (FROM earlier UNION ALL FROM later) GROUP BY ALL
), inputs AS (
    SELECT trace_id, node_id, list(DISTINCT storage_id ORDER BY storage_id) AS inputs
    FROM uses WHERE access = 'read' GROUP BY ALL
)
SELECT trace_id, distance, node_id, name, coalesce(inputs, []) AS inputs, storage_id, shape, dtype,
    time_ns, step, phase, source_file, source_line, source_function
FROM near JOIN dataflow_nodes USING (trace_id, node_id) LEFT JOIN inputs USING (trace_id, node_id)
LEFT JOIN (FROM uses WHERE access = 'write') USING (trace_id, node_id)
ORDER BY trace_id, node_id, storage_id;
