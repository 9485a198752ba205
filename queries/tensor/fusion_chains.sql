-- title = "Chains of memory-bound operators, by the intermediate bytes that fusion would avoid"
-- grain = "one row per trace and line; chains that stand on one line are summed"
-- empty = "There may be no chain. It needs a dataflow graph: use `dltoolkit record`, or give PyTorch's execution trace with --with."
-- reads = ["avoidable_work"]
-- [columns]
-- trace_id = "Trace the row belongs to."
-- rank = "Rank; NULL if unstated."
-- avoided_bytes = "Bytes a step that a fused kernel would neither write nor read."
-- saving_ns = "The time that this would gain in a step, by a model."
-- per_step_ns = "Time of the chains now."
-- calls_per_step = "Their operator calls."
-- kind = "As in `avoidable_work`."
-- tensor = "The largest tensor of the costliest chain."
-- operators = "Its first operators."
-- source_file = "File of the user's code; NULL if unattributed."
-- source_line = "The line of the chain that moves the most bytes."
-- source_function = "Function of that line."
-- source_exact = "False when the line only locates the function."

SELECT trace_id, rank, avoided_bytes, saving_ns, per_step_ns, calls_per_step, kind,
    subject AS tensor, operators, source_file, source_line, source_function, source_exact
FROM avoidable_work WHERE kind LIKE '%chain' ORDER BY avoided_bytes DESC, case_id;
