"""The lives of tensors, from whichever of allocator events, dataflow, plans and snapshots exist."""

from dltoolkit.db import database
from dltoolkit.ingest import snapshot
from dltoolkit.ingest.enrich.base import Linked


def apply(run: Linked) -> None:
    """Runs last, since it copies attribution. A recording's tables are there by then."""
    _from_traces(run)
    for trace in run.traces:
        run.writer(trace.trace_id).write("memory_snapshots", [])
    alone = [trace for trace in run.traces if trace.file.format == snapshot.FORMAT]
    files = [file for file in run.side_files if file.kind == "snapshot"]
    if alone or files:
        from dltoolkit.ingest.enrich.memory.snapshots import from_events, from_side_files

        with database.temporary() as db:
            for trace in alone:
                from_events(run, db, trace)
            if not alone:
                from_side_files(run, db, files)
            elif files:
                run.warnings.append(f"Left out {files[0].path}: to compare snapshots, use diff.")


def _from_traces(run: Linked) -> None:
    pending = []
    for trace in run.traces:
        if (run.folder / trace.trace_id / "tensors.parquet").exists():
            continue
        writer = run.writer(trace.trace_id)
        for table in ("tensors", "allocations"):
            writer.write(table, [])
        if trace.file.format == snapshot.FORMAT:
            continue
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
