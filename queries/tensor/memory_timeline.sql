-- title = "Memory over time"
-- grain = "one row per allocation or free"
-- empty = "It needs memory events: use `dltoolkit record`, or profile with profile_memory=True."
-- reads = ["allocations"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- device = "Device, as in `tensors`."
-- sequence = "Order of the events."
-- ts_ns = "When it happened."
-- step = "Step; NULL outside steps."
-- change_bytes = "Size of the block; negative for a free."
-- net_bytes = "Sum of the changes so far."
-- allocated_bytes = "The allocator's total; NULL in older traces."
-- reserved_bytes = "What PyTorch's allocator held, its cache included."

SELECT trace_id, rank, device, sequence, ts_ns, step, if(kind = 'free', -bytes, bytes) AS change_bytes,
    (sum(change_bytes) OVER (PARTITION BY trace_id, rank, device ORDER BY sequence))::BIGINT AS net_bytes,
    allocated_bytes, reserved_bytes
FROM allocations WHERE kind <> 'failure' ORDER BY trace_id, sequence;
