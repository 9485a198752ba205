"""Run a batch: skip the finished units, keep the engine busy with the rest, index the store."""

import asyncio
import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from dltoolkit.batch import index, ledger, summary, tasks
from dltoolkit.batch.dispatch import Dispatcher
from dltoolkit.batch.engines.base import Engine
from dltoolkit.batch.holdings import Holdings
from dltoolkit.batch.job_files import read as read_jobs
from dltoolkit.batch.ledger import Record
from dltoolkit.batch.model import Refusal
from dltoolkit.batch.result import BatchOutcome, Failure
from dltoolkit.batch.status import Status
from dltoolkit.batch.units import Batch, UnitWork
from dltoolkit.batch.walk import Unit, walk
from dltoolkit.common import plugins
from dltoolkit.common.errors import StoreError, TraceError
from dltoolkit.common.version import __version__
from dltoolkit.common.wording import count
from dltoolkit.diagnosis import rules
from dltoolkit.store import layout, stamps
from dltoolkit.store.runs import StoredRun

TICK_SECONDS = 0.25
OPEN_PER_WORKER = 2  # Units in hand. More would only fill the disk with unpacked archives.
MAX_UNWRITTEN = 20  # Units in a row. By then the disk is full, and no one trace is to blame.


def run_batch(
    archive: Path,
    output: Path | None,
    engine: Engine,
    job_files: Sequence[Path],
    retry: bool,
    task_seconds: float,
    show_progress: bool,
) -> BatchOutcome:
    """Without `output` it is a dry run, which works in a temporary store.

    If `archive` is the store itself, nothing is added, and its runs are brought up to date.
    """
    started = time.monotonic_ns()
    if not os.path.exists(archive):
        raise TraceError(f"{archive}: no such file or folder.")
    if layout.is_store(archive) != (archive == output):
        raise StoreError(
            f"{archive}: is the store. Give the folder of traces, and the store as -o."
        )
    warnings: list[str] = []
    job_rows = read_jobs(job_files, warnings)
    checked = rules.checked_plugins()
    with plugins.using(checked), contextlib.ExitStack() as stack:
        status = stack.enter_context(contextlib.closing(Status(show_progress)))
        folder = output or Path(stack.enter_context(tempfile.TemporaryDirectory("", "dltoolkit-")))
        stack.enter_context(layout.writing(folder))
        layout.create(folder)
        book = stack.enter_context(ledger.opened(folder, status.say))
        holdings = Holdings(folder)
        if retry:
            holdings.forget_damaged()
        context = tasks.Context(archive, book.work, __version__, checked)
        dispatcher = Dispatcher(engine, context, task_seconds)
        batch = Batch(archive, folder, dispatcher, book, holdings, retry, None if output else [])
        coordinator = _Coordinator(batch, engine, status)
        if job_rows:
            layout.restrict(folder, job_files)
            index.add_jobs(folder, job_rows)
        try:
            with contextlib.closing(engine):
                _run(coordinator.work(folder))
        except BaseException:
            with contextlib.suppress(StoreError, OSError):
                index.write_failures(folder, _failures(list(book.records.values())))
            raise
        failures = _failures(list(book.records.values()))
        index.write_failures(folder, failures + coordinator.unanalyzed)
        index.update(folder)
        records = [book.records[source] for source in coordinator.sources]
        held = {run for record in records for run in record.run_ids}
        held |= holdings.runs.keys() if archive == output else set()
        planned = batch.planned and index.with_jobs(
            folder, sorted(batch.planned, key=lambda group: group.paths)
        )
        return BatchOutcome(
            added=len(batch.added),
            unchanged=len(held - batch.added),
            passed_over=sum(record.passed_over for record in records),
            failures=_failures(records) + coordinator.unanalyzed,
            warnings=warnings + batch.warnings,
            elapsed_ns=time.monotonic_ns() - started,
            planned=planned,
        )


def _failures(records: list[Record]) -> list[Failure]:
    found = {failure.path: failure for record in records for failure in record.failures}
    return [found[path] for path in sorted(found)]


def _run(work: Coroutine[Any, Any, None]) -> None:
    """A notebook's thread already has an event loop, and cannot run another."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        in_a_loop = False
    else:
        in_a_loop = True
    if not in_a_loop:
        asyncio.run(work)
    else:
        loop = asyncio.new_event_loop()
        task = loop.create_task(work)
        with contextlib.closing(loop), ThreadPoolExecutor(1) as pool:
            try:
                pool.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)


class _Coordinator:
    def __init__(self, batch: Batch, engine: Engine, status: Status) -> None:
        self._batch = batch
        self._engine = engine
        self._status = status
        self._unwritten = 0
        self._failed = 0
        self.sources: set[str] = set()
        self.unanalyzed: list[Failure] = []  # Stored runs. Every batch tries them again.

    async def work(self, folder: Path) -> None:
        batch, waiting = self._batch, []
        for unit in walk(batch.archive):
            self.sources.add(str(unit.source))
            if not self._is_done(unit, stamp := unit.stamp()):
                waiting.append((unit, stamp))
            self._status.show(f"Looked at {len(self.sources):,} folders and archives", 0, None)
        for source in batch.ledger.records.keys() - self.sources:
            if Path(source).is_relative_to(batch.archive):
                batch.ledger.forget(source)  # Its failures go. Its runs stay.
        await self._each([partial(self._unit, *pair) for pair in waiting])
        stale = index.unsummarized(folder, list(batch.holdings.runs.values()))
        damaged = batch.holdings.damaged
        runs = [*stale, *damaged.values()]
        await self._each([partial(self._update, run, run.run_id in damaged) for run in runs])

    def _is_done(self, unit: Unit, stamp: str) -> bool:
        record = self._batch.ledger.records.get(str(unit.source))
        return (
            record is not None
            and record.stamp == stamp
            and not (record.failures and self._batch.retry)
            and (record.version == stamps.tables() or not (record.failures or unit.is_packed))
            and all(run_id in self._batch.holdings.runs for run_id in record.run_ids)
        )

    async def _each(self, pieces: list[Callable[[], Coroutine[Any, Any, None]]]) -> None:
        total, done, running = len(pieces), 0, set[asyncio.Task[None]]()
        pieces.reverse()
        try:
            while pieces or running:
                workers = self._engine.tend(self._batch.ledger.work)
                while pieces and len(running) <= OPEN_PER_WORKER * workers:
                    running.add(asyncio.create_task(pieces.pop()()))
                ended, _ = await asyncio.wait(
                    running, timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task in ended:
                    task.result()
                running -= ended
                done += len(ended)
                text = (
                    f"{count(self._batch.files_read, 'file')} read, "
                    f"{count(len(self._batch.added), 'run')} added, {self._failed:,} failed, "
                )
                text += count(workers, "worker") if workers else "waiting for workers"
                self._status.show(text, done, total)
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _unit(self, unit: Unit, stamp: str) -> None:
        record = await UnitWork(self._batch, unit).do(stamp)
        self._batch.ledger.record(record)
        self._failed += len(record.failures)
        unwritten = [failure for failure in record.failures if failure.kind == "unwritten"]
        self._unwritten = self._unwritten + 1 if unwritten else 0
        if self._unwritten >= MAX_UNWRITTEN:
            raise StoreError(
                f"{unwritten[0].path}, like those before it: {unwritten[0].cause} Make room in the "
                "store and in TMPDIR, and run the batch again: it goes on from here."
            )

    async def _update(self, run: StoredRun, anew: bool) -> None:
        """A run that `ingest` added, that other code made, or that its files may mend."""
        batch = self._batch
        with contextlib.suppress(StoreError):  # The task will meet the same, and say so.
            anew = anew or run.is_outdated
        made = await batch.dispatcher.run(tasks.update if anew else tasks.summarize, run)
        if isinstance(made, Refusal):
            cause = f"is stored, but was not analyzed: {made.cause}"
            self.unanalyzed.append(Failure(str(run.folder), made.kind, cause, None))
        elif anew:
            layout.update_run(batch.store, made, run)
        else:
            layout.keep_beside(run, summary.FILE, made.read_bytes())
            batch.ledger.discard(made.parent)
