"""The stages of a recording: warm-up, then timed, unprofiled and detailed steps, then the rest."""

import contextlib
import gc
import math
import time
from collections.abc import Generator

from dltoolkit.recording import hazards, sources
from dltoolkit.recording.account.matrices import MatrixWatcher
from dltoolkit.recording.account.results import ResultWatcher
from dltoolkit.recording.backend import Backend, Purpose
from dltoolkit.recording.clock.clock import Clock
from dltoolkit.recording.clock.ledger import Kind
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.lines import LineTracer, OnFrame
from dltoolkit.recording.opening import Opening
from dltoolkit.recording.resident import give_back_freed
from dltoolkit.recording.saver import Saver
from dltoolkit.recording.settings import DETAILED_STEPS, UNPROFILED_STEPS, Settings
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.window import Window
from dltoolkit.store.notes import File, Notes

Stage = Generator[int, None, None]  # Each `yield` waits for the end of so many steps.

# For batches: in the last few steps, and in the timed ones.
LEAST_WAIT_NS: dict[Kind, int] = {"plain": 300_000_000, "timed": 30_000_000}
NEW_WAIT_SHARE = 0.3  # Of the step: by this the later steps' wait differs from the timed ones'.
CALM_STEPS, FASTER_RATIO = 16, 1.5
MAX_RETIMED_STEPS = 64
HUGE_STEP_BYTES = 50_000_000  # Of the timed trace: 200,000 events, and 1 GB with their shapes.
VAST_STEP_BYTES = 4 * HUGE_STEP_BYTES  # Too much for even one detailed step.
CHECKS = 64  # The steps between two looks at the pace are this part of all so far.


class Stages:
    """Closing what `run` gives saves the stage in progress."""

    def __init__(
        self,
        folder: Folder,
        settings: Settings,
        user_files: UserFiles,
        opening: Opening,
        saver: Saver,
        clock: Clock,
    ) -> None:
        self.steps = 0  # Those that have ended. The caller counts them.
        self.result: object = None  # Of the last one, if the caller knows it.
        self.is_complete = False
        self.is_profiling = False
        self.was_retimed = False
        self._folder = folder
        self._settings = settings
        self._user_files = user_files
        self._opening = opening
        self._saver = saver
        self._clock = clock

    def run(self, backend: Backend, on_line: OnFrame | None) -> Stage:
        self.is_complete = self.was_retimed = False
        return self._run(backend, on_line)

    def _run(self, backend: Backend, on_line: OnFrame | None) -> Stage:
        self._opening.end_graph()  # The detailed steps will give a better one.
        self._opening.drop_graph()
        while self.steps < self._settings.warmup - 1 + backend.tuning_steps():
            window = self._opening.window
            if window and window.is_open and (window.is_full or self._opening.wraps_tensors):
                self._opening.close()
            if window and window.is_open:
                window.begin_step(self.steps)
            yield 1
            if window and window.is_open:
                window.end_step(self.result)
        self._opening.close()
        if self._opening.is_heavy and backend.marker:
            self._opening.window = window = None
            _release()
        notes = yield from self._timed(backend, self._settings.steps, on_line)
        size = (self._folder.path / notes.trace.path).stat().st_size / len(notes.trace.steps or [0])
        if is_huge := bool(backend.marker) and size > HUGE_STEP_BYTES:
            _release()
        # They keep the two profilers apart too: PyTorch crashes if a region spans both.
        yield from self._after_saving(backend, self._settings.unprofiled)
        if self._settings.detail == "full" and backend.marker and size < VAST_STEP_BYTES:
            yield from self._detailed(backend, notes, on_line, is_huge)
            if is_huge:
                _release()
            self.is_complete = True
            yield from self._after_saving(backend, 1)
        elif self._settings.detail == "full":
            notes.warnings += [hazards.VAST] * is_huge
            yield from self._counted(backend, on_line, 1 if is_huge else DETAILED_STEPS)
        self.is_complete = True
        yield from self._rest(backend, notes, on_line)

    def _timed(
        self,
        backend: Backend,
        count: int,
        on_line: OnFrame | None,
        earlier: Notes | None = None,
        kind: Kind = "timed",
    ) -> Generator[int, None, Notes]:
        """`earlier` notes are of steps that these replace."""
        window = Window(backend, "timed")
        with contextlib.ExitStack() as stack:
            sampled = []
            try:
                self.is_profiling = True
                with self._opening.catching_up(backend, on_line):
                    yield 1  # The profiler warms up too.
                # Work that is still queued would be recorded, and count as the first step's.
                self._clock.wait(backend.synchronize)
                self._clock.account.read_switches()
                window.start()
                if not backend.marker:
                    sampled = stack.enter_context(self._clock.close_up())
                yield from self._marked(window, count, kind)
            finally:
                self._close(window)
                if len(window.steps) >= (self._settings.steps if earlier else 1):
                    self._saver.save_timed(window, sampled, earlier)
        assert self._saver.notes
        return self._saver.notes

    def _after_saving(self, backend: Backend, count: int) -> Stage:
        """A rank's first collective waits until the slowest rank has written its trace."""
        if self._folder.world_size > 1:
            self._clock.kind, count = "disturbed", count - 1
            yield 1
            self._clock.wait(backend.synchronize)
        self._clock.kind = "plain"
        if count:
            yield count
            self._clock.wait(backend.synchronize)

    def _rest(self, backend: Backend, notes: Notes, on_line: OnFrame | None) -> Stage:
        """Only the clock runs, unless a loader's queue runs dry or its cache has filled."""
        first, wait_at = self.steps, UNPROFILED_STEPS + 1
        while True:
            yield 1 + (self.steps - first) // CHECKS
            workers = max((x.workers for x in self._clock.ledger.loaders), default=0)
            # With workers, the queue that they filled meanwhile would pass for a cache.
            may_keep = not workers and self._folder.world_size == 1  # Ranks must share their steps.
            if may_keep and not self.was_retimed and self._has_stopped_waiting():
                self.was_retimed = True
                yield from self._timed(backend, self._settings.steps, on_line, notes)
                yield from self._after_saving(backend, 1)
            elif not self.was_retimed and self._waits_more("plain", than="timed"):
                self.was_retimed = True
                # Workers deliver in bursts, so the steps must make up whole rounds.
                workers = workers or 1
                rounds = max(math.ceil(self._settings.steps / workers), 2)
                count = min(rounds * workers, max(MAX_RETIMED_STEPS, self._settings.steps))
                # They wait for the loader, whose pace no profiler changes.
                yield from self._timed(backend, count, on_line, notes, "plain")
                yield from self._after_saving(backend, 1)
            elif self.steps - first >= wait_at:
                wait_at *= 2
                self._clock.wait(backend.synchronize)

    def _has_stopped_waiting(self) -> bool:
        """The lengths of steps are exact, and the samples say that it was the loader."""
        ledger = self._clock.ledger
        is_faster = FASTER_RATIO * ledger.typical_ns("plain") < ledger.typical_ns("timed")
        is_settled = is_faster and len(ledger.waits["plain"]) >= CALM_STEPS
        return is_settled and self._waits_more("timed", than="plain")

    def _waits_more(self, kind: Kind, than: Kind) -> bool:
        """For batches."""
        waits = self._clock.ledger.waits
        (more_ns, of_more_ns), (less_ns, of_less_ns) = (
            (sum(ns for ns, _ in waits[each]), max(sum(ns for _, ns in waits[each]), 1))
            for each in (kind, than)
        )
        share = more_ns / of_more_ns - less_ns / of_less_ns
        return more_ns > LEAST_WAIT_NS[kind] and share > NEW_WAIT_SHARE

    def _detailed(
        self, backend: Backend, notes: Notes, on_line: OnFrame | None, is_huge: bool
    ) -> Stage:
        tracer, tree = self._tracer(backend, on_line), self._clock.account.tree
        tracer.name_modules(modules := backend.modules(search=True))
        if census := backend.census():
            tracer.after_line = census.after_line
        if watcher := backend.watcher():
            tracer.on_entry = watcher.on_entry
            tracer.leaving_line.append(watcher.after_line)
        execution_trace = self._folder.detail(".et.json")
        notes.detail_start_ns = time.time_ns()
        if is_unsafe := hazards.shows_one(self._folder.path / notes.trace.path):
            notes.warnings.append(hazards.WARNING)
        elif is_huge:
            notes.warnings.append(hazards.HUGE)
        if wraps := self._opening.wraps_tensors:
            notes.warnings.append(hazards.NO_SHAPES)
        purpose: Purpose = "detail without shapes" if wraps else "detail"
        window = Window(backend, purpose, tracer, None if is_unsafe or is_huge else execution_trace)
        try:
            self.is_profiling = True
            window.start()
            tracer.start()
            for wait in self._marked(window, 1 if is_huge else DETAILED_STEPS, "disturbed"):
                yield wait
                tree.steps += 1
                if census:
                    census.end_step(self.steps - 1)
        finally:
            intact = tracer.stop()
            self._close(window)
            if not intact:
                notes.warnings.append("A debugger or tracer interrupted the recording of lines.")
            if window.steps and intact:
                notes.detail = window.save(self._folder.detail(backend.suffix), self._folder.path)
                if execution_trace.exists():
                    notes.execution_trace = File.of(execution_trace, self._folder.path)
                sources.quote(tracer.seen, notes.lines)
                self._clock.account.modules = modules.origins() if modules else {}
                self._opening.window = self._opening.earlier = None
                if watcher:
                    notes.observed = watcher.finish()
                    if stated := notes.observed.width_set_at:
                        sources.quote([stated[:2]], notes.lines)
                if census:
                    notes.memory = census.finish(self._user_files)
                    unread = (tensor.unread for tensor in notes.memory.older)
                    sources.quote(((v.file, v.line) for v in unread if v), notes.lines)
            else:
                execution_trace.unlink(missing_ok=True)
            self._saver.write()

    def _counted(self, backend: Backend, on_line: OnFrame | None, count: int) -> Stage:
        """Where lines cannot be marked in a trace, they and their calls are only counted."""
        tracer, tree = self._tracer(backend, on_line), self._clock.account.tree
        self._clock.kind = "disturbed"
        try:
            tracer.start()
            for _ in range(count):
                yield 1
                tree.steps += 1
            self._clock.wait(backend.synchronize)
        finally:
            tracer.stop()
            self._saver.write()
        self._clock.kind = "plain"

    def _tracer(self, backend: Backend, on_line: OnFrame | None) -> LineTracer:
        """One that tells the account what the lines do."""
        tracer, account = LineTracer(self._user_files, on_line), self._clock.account
        matrices = MatrixWatcher(backend.filled, backend.compiles_by_running)
        tracer.tree, account.sparse = account.tree, matrices.found
        account.coordinates = matrices.coordinates
        account.results = results = ResultWatcher(
            backend.on_host, account.costly_lines(), lambda: account.tree.steps
        )
        tracer.leaving_line += [matrices.after_line, results.after_line]
        tracer.on_return = results.on_return
        return tracer

    def _marked(self, window: Window, count: int, kind: Kind) -> Stage:
        self._clock.kind = kind
        for _ in range(count):
            window.begin_step(self.steps)
            self._clock.begin_step(self.steps)
            yield 1
            self._clock.wait(lambda: window.end_step(self.result))
            if window.is_full:
                return

    def _close(self, window: Window) -> None:
        self.is_profiling = False
        window.close()


def _release() -> None:
    """A profiler's records are in a cycle of references."""
    gc.collect()
    give_back_freed()
