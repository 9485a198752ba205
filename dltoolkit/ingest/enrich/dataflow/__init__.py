"""Fill the dataflow tables from PyTorch's execution traces."""

from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.store.schema import dataflow


def begin(run: Linked) -> None:
    """Write the tables empty, for whatever has the evidence to replace."""
    for trace in run.traces:
        for name in dataflow.TABLES:
            run.writer(trace.trace_id).write(name, [])


def apply(run: Linked) -> None:
    """A recording's own execution trace is added with its detailed trace instead."""
    if files := [file for file in run.side_files if file.kind == "execution-trace"]:
        from dltoolkit.ingest.enrich.dataflow.beside import add

        add(run, files)
