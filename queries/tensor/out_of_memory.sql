-- title = "Requests that an allocator refused, and what held the memory"
-- grain = "one row per device, for its last failure"
-- reads = ["allocations", "tensors", "devices", "memory_snapshots", "same_rank"]
-- params.places = { default = 3, doc = "Holders listed." }
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device, as in `tensors`."
-- failures = "Requests refused."
-- ts_ns = "When the last one was."
-- step = "Its step; NULL outside steps."
-- requested_bytes = "What it asked for."
-- allocated_bytes = "What tensors held then."
-- reserved_bytes = "What the allocator held, its cache included."
-- capacity_bytes = "The device's memory; NULL if unstated."
-- device_free_bytes = "What the device had left; NULL without a snapshot."
-- unusable_bytes = "Free in the allocator's segments, but in no block that was large enough."
-- expandable = "The allocator had expandable segments; NULL without a snapshot."
-- went_on = "A later allocation succeeded, so the failure was caught."
-- top_op = "Operator that asked."
-- module = "Innermost module around it."
-- source_file = "File of the user's code that called it."
-- source_line = "Line in it."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."
-- earlier_bytes = "The part of `allocated_bytes` that is older than the recording; NULL if the recording does not reach the failure."
-- unknown_bytes = "In that case, the part whose origin is not known."
-- holders = "The places whose tensors held most of the rest: `bytes`, `tensors`, `role`, `producer`, `file` and `line`."

WITH failed AS (
    SELECT a.*, count(*) OVER w AS failures, s, coalesce(s.events < 2 OR NOT s.has_tensors AND s.device_free_bytes IS NOT NULL, false) AS is_alone
    FROM allocations a LEFT JOIN memory_snapshots s ON same_rank(s, a) AND s.device = a.device WHERE kind = 'failure'
    WINDOW w AS (PARTITION BY a.trace_id, a.rank, a.device) QUALIFY sequence = max(sequence) OVER w
), held AS (
    SELECT f.trace_id, sequence, sum(t.bytes)::BIGINT AS bytes, count(*) AS tensors,
        if(count(role) = count(*) AND min(role) = max(role), min(role), NULL) AS role, producer, t.source_file AS file, t.source_line AS line
    FROM failed f JOIN tensors t
        ON same_rank(t, f) AND t.device = f.device
    WHERE origin IN ('allocation', 'snapshot') AND t.tensor_id < sequence AND (outlives OR freed_ns > ts_ns)
        AND (s.has_tensors OR NOT is_alone)
    GROUP BY f.trace_id, sequence, producer, file, line, if(t.source_file IS NULL AND origin = 'snapshot', role, NULL)
    UNION ALL BY NAME
    FROM (SELECT trace_id, sequence, unnest(['parameter', 'gradient', 'optimizer state']) AS role,
        unnest([s.parameter_bytes, s.gradient_bytes, s.optimizer_bytes]) AS bytes
        FROM failed WHERE is_alone AND NOT s.has_tensors) WHERE bytes > 0
), holding AS (
    SELECT trace_id, sequence, sum(bytes)::BIGINT AS held_bytes,
        list({bytes: bytes, tensors: tensors, role: role, producer: producer, file: file, line: line}
            ORDER BY bytes DESC, producer, file, line)[:$places] AS holders
    FROM held GROUP BY ALL
)
SELECT f.trace_id, rank, f.device, failures, ts_ns, step, bytes AS requested_bytes, allocated_bytes, reserved_bytes,
    coalesce(s.capacity_bytes, try_cast(properties ->> 'totalGlobalMem' AS BIGINT)) AS capacity_bytes,
    s.device_free_bytes, greatest(reserved_bytes - allocated_bytes - coalesce(s.rounding_bytes, 0), 0) AS unusable_bytes, s.expandable,
    EXISTS (FROM allocations a WHERE same_rank(a, f)
        AND a.device = f.device AND a.kind = 'allocation' AND a.sequence > f.sequence) AS went_on,
    top_op, module, source_file, source_line, source_function, source_exact,
    if(is_alone, NULL, allocated_bytes - coalesce(held_bytes, 0)) AS earlier_bytes,
    if(is_alone, allocated_bytes - coalesce(held_bytes, 0), NULL) AS unknown_bytes, coalesce(holders, []) AS holders
FROM failed f LEFT JOIN holding USING (trace_id, sequence)
LEFT JOIN devices d ON d.trace_id = f.trace_id AND f.device = 'cuda:' || d.device
ORDER BY went_on, ts_ns, f.trace_id, f.device;
