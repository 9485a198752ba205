"""Ingest the files of one run into a folder."""

import contextlib
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from dltoolkit.common.errors import ForeignFileError, TraceError
from dltoolkit.common.resources import Resources
from dltoolkit.ingest import grouping
from dltoolkit.ingest.discover import Input, Plan, digest, looks_like_trace
from dltoolkit.ingest.enrich import enrich
from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.sidefiles import SideFile
from dltoolkit.ingest.stage import Options
from dltoolkit.ingest.trace import Identity, ingest_trace
from dltoolkit.store import stamps
from dltoolkit.store.origins import Origin
from dltoolkit.store.runs import Manifest, write_manifest

MAX_LISTED = 10


def ingest_run(
    plan: Plan, folder: Path, options: Options, advance: Callable[[int], None] = lambda _: None
) -> None:
    """`advance` is told how many more bytes of the input files were read."""
    if options.strict and plan.faults:
        raise TraceError(f"{plan.faults[0].removeprefix('Left out ')} Refused because of --strict.")
    origins = origins_of(plan.inputs, plan.side_files)  # First, in case one changes meanwhile.
    resources = Resources()
    at_once = resources.at_once(len(plan.inputs))
    abandoned = threading.Event()

    def go_on(size: int) -> None:
        if abandoned.is_set():  # Or Ctrl-C would wait for each file that is being read.
            raise CancelledError
        advance(size)

    def ingest(file: Input) -> Identity:
        target = folder / digest(plan.run_id, file.fingerprint)[:16]
        try:
            return ingest_trace(file, plan.run_id, target, options, resources.split(at_once), go_on)
        except TraceError:
            shutil.rmtree(target, ignore_errors=True)
            raise

    recordings: dict[object, Identity] = {}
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
            twin = recordings.setdefault(grouping.recording(trace), trace)
            if twin is not trace:
                warnings.append(f"Left out {file.label}: it is a copy of {twin.file.label}.")
                shutil.rmtree(folder / trace.trace_id)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)

    traces = list(recordings.values())
    faults = [error for error in errors if not isinstance(error, ForeignFileError)]
    if not traces or (options.strict and faults):
        raise (faults or errors)[0]
    _refuse_unrelated(plan, traces)
    linked = Linked(folder, traces, list(plan.side_files), options, warnings)
    enrich(linked)
    left_out = [*plan.faults, *(plan.shown(f"Left out {error}") for error in faults)]
    write_manifest(folder, manifest_of(plan, linked, origins, left_out))


def origins_of(inputs: Sequence[Input], sides: Sequence[SideFile]) -> list[Origin]:
    files: dict[Path, tuple[str, str | None]] = {}
    for side in sides:
        files |= dict.fromkeys(side.parts, ("part", None))
    files |= {part: ("part", None) for file in inputs for part in file.parts}
    files |= {side.path: (side.kind, None) for side in sides}
    files |= {file.path: ("trace", file.stored_path) for file in inputs}
    origins = []
    for path, (kind, stored_path) in files.items():
        with contextlib.suppress(OSError):  # Whatever reads it will say so.
            origins.append(Origin.of(path, kind, stored_path))
    return origins


def manifest_of(plan: Plan, run: Linked, origins: list[Origin], left_out: list[str]) -> Manifest:
    unread = {file.stored_path for file in plan.inputs} - {t.file.stored_path for t in run.traces}
    origins = [replace(o, kind="unread") if o.path in unread else o for o in origins]
    return Manifest(
        run_id=plan.run_id,
        name=plan.name,
        source=plan.source,
        fingerprints=[file.fingerprint for file in plan.inputs],
        trace_ids=[trace.trace_id for trace in run.traces],
        warnings=list(map(plan.shown, run.warnings)),
        modified_ns=min(filter(None, (file.modified_ns for file in plan.inputs)), default=None),
        origins=[replace(origin, path=plan.shown(origin.path)) for origin in origins],
        step=run.options.step,
        step_count=run.options.step_count,
        repairs=[*left_out, *(repair for trace in run.traces for repair in trace.repairs)],
        read_by=stamps.reader(),
        derived_by=stamps.tables(),
    )


def _refuse_unrelated(plan: Plan, traces: list[Identity]) -> None:
    jobs = grouping.group(traces)
    if len(jobs) > 1:
        lines = [
            f"\n  {job[0].file.label}" + (f" and {len(job) - 1} more" if job[1:] else "")
            for job in jobs[:MAX_LISTED]
        ]
        raise TraceError(
            f"{plan.source}: holds {len(jobs)} unrelated runs. To analyze them all, use `dltoolkit "
            "batch FOLDER -o STORE`. For one, give its file, or a folder with only its files:"
            + "".join(lines)
            + ("\n  ..." if jobs[MAX_LISTED:] else "")
        )
