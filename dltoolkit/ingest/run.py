"""Ingest the files of one run into a folder."""

import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dltoolkit.errors import ForeignFileError, TraceError
from dltoolkit.ingest import grouping
from dltoolkit.ingest.discover import Input, Plan, digest, looks_like_trace
from dltoolkit.ingest.enrich import enrich
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.stage import Options
from dltoolkit.ingest.trace import Identity, ingest_trace
from dltoolkit.resources import Resources
from dltoolkit.store import Manifest, write_manifest

MAX_LISTED = 10


def ingest_run(
    plan: Plan, folder: Path, options: Options, advance: Callable[[int], None] = lambda _: None
) -> None:
    """`advance` is told how many more bytes of the input files were read."""
    resources = Resources()
    at_once = min(resources.threads, len(plan.inputs))

    def ingest(file: Input) -> Identity:
        target = folder / digest(plan.run_id, file.fingerprint)[:12]
        try:
            return ingest_trace(
                file, plan.run_id, target, options, resources.split(at_once), advance
            )
        except TraceError:
            shutil.rmtree(target, ignore_errors=True)
            raise

    traces: list[Identity] = []
    errors: list[TraceError] = []
    warnings = list(plan.warnings)
    pool = ThreadPoolExecutor(at_once)
    try:
        # A single file is read on this thread, where Ctrl-C can stop it.
        jobs = [pool.submit(ingest, file) for file in plan.inputs if len(plan.inputs) > 1]
        for number, file in enumerate(plan.inputs):
            try:
                trace = jobs[number].result() if jobs else ingest(file)
            except TraceError as error:
                errors.append(error)
                if looks_like_trace(file.path) or not isinstance(error, ForeignFileError):
                    warnings.append(f"Left out {error}")
                continue
            if twin := next((t for t in traces if grouping.is_copy(t, trace)), None):
                warnings.append(f"Left out {file.label}: it is a copy of {twin.file.label}.")
                shutil.rmtree(folder / trace.trace_id)
            else:
                traces.append(trace)
    finally:
        pool.shutdown(cancel_futures=True)

    faults = [error for error in errors if not isinstance(error, ForeignFileError)]
    if not traces or (options.strict and faults):
        raise (faults or errors)[0]
    _refuse_unrelated(plan, traces)
    enrich(Linked(folder, traces, list(plan.side_files), options, warnings))
    fingerprints, ids = [f.fingerprint for f in plan.inputs], [t.trace_id for t in traces]
    write_manifest(
        folder, Manifest(plan.run_id, plan.name, plan.source, fingerprints, ids, warnings)
    )


def _refuse_unrelated(plan: Plan, traces: list[Identity]) -> None:
    jobs = grouping.group(traces)
    if len(jobs) > 1:
        lines = [
            f"\n  {job[0].file.label}" + (f" and {len(job) - 1} more" if job[1:] else "")
            for job in jobs[:MAX_LISTED]
        ]
        raise TraceError(
            f"{plan.source}: holds {len(jobs)} unrelated runs. Give one file, or a folder with one "
            f"run's files:{''.join(lines)}" + ("\n  ..." if jobs[MAX_LISTED:] else "")
        )
