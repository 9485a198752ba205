"""What compilers and device graphs hide: the operators, modules and lines behind their kernels."""

from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.store.schema import jit


def apply(run: Linked) -> None:
    for trace in run.traces:
        for table in jit.TABLES.keys() - {"hlo_modules"}:  # Linking has written that.
            run.writer(trace.trace_id).write(table, [])
    if any(trace.jit for trace in run.traces) or any(
        file.kind == "compile-log" for file in run.side_files
    ):
        from dltoolkit.ingest.enrich.jit.resolve import resolve

        resolve(run)
