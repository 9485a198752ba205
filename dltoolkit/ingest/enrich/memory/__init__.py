"""The lives of tensors, from whichever of allocator events, dataflow and XLA's plans there are."""

from dltoolkit.db import database
from dltoolkit.ingest.enrich.base import Linked


def apply(run: Linked) -> None:
    """Runs last, since it copies attribution. A recording's tables are there by then."""
    pending = []
    for trace in run.traces:
        if (run.folder / trace.trace_id / "tensors.parquet").exists():
            continue
        writer = run.writer(trace.trace_id)
        for table in ("tensors", "allocations"):
            writer.write(table, [])
        kinds = (batch["kind"].dictionary.to_pylist() for batch in writer.read("events", ["kind"]))
        has_events = any("memory" in found for found in kinds)
        has_plans = trace.jit and any(writer.read("hlo_modules", ["program_id"]))
        if has_events or has_plans or any(writer.read("dataflow_nodes", ["node_id"])):
            pending.append((trace.trace_id, has_events, has_plans))
    if pending:
        from dltoolkit.ingest.enrich.memory.build import from_trace

        with database.temporary() as db:
            for trace_id, has_events, has_plans in pending:
                from_trace(run, db, trace_id, has_events, has_plans)
