"""The stages of a recording: warm-up, then timed, unprofiled and detailed steps."""

import time
from collections.abc import Generator

from dltoolkit.recording import hazards, sources
from dltoolkit.recording.backend import Backend
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.lines import LineTracer
from dltoolkit.recording.opening import Opening
from dltoolkit.recording.saver import Saver
from dltoolkit.recording.settings import DETAILED_STEPS, UNPROFILED_STEPS, Settings
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.watchdog import Watchdog
from dltoolkit.recording.window import Window
from dltoolkit.store.notes import File, Notes

Stage = Generator[None, None, None]  # Each `yield` waits for the end of a step.


class Stages:
    """Closing what `run` gives saves the stage in progress."""

    def __init__(
        self,
        folder: Folder,
        settings: Settings,
        user_files: UserFiles,
        opening: Opening,
        saver: Saver,
    ) -> None:
        self.steps = 0  # Those that have ended. The caller counts them.
        self._folder = folder
        self._settings = settings
        self._user_files = user_files
        self._opening = opening
        self._saver = saver

    def run(self, backend: Backend, watchdog: Watchdog) -> Stage:
        self._opening.end_graph()  # The detailed steps will give a better one.
        self._opening.drop_graph()
        while self.steps < self._settings.warmup - 1:
            window = self._opening.window
            if window and window.is_open:
                window.begin_step(self.steps)
            yield
            if window and window.is_open:
                window.end_step()
        self._opening.close()
        watchdog.start()
        notes = yield from self._timed(backend)
        yield from self._unprofiled(backend, notes)
        if self._settings.detail == "full" and backend.marker:
            yield from self._detailed(backend, notes)
        watchdog.stop()

    def _timed(self, backend: Backend) -> Generator[None, None, Notes]:
        backend.synchronize()
        window = Window(backend, "timed")
        try:
            yield  # The profiler warms up too, and the device's queue fills again.
            window.start()
            yield from self._marked(window, self._settings.steps)
        finally:
            window.close()
            if window.steps:
                self._saver.save_timed(window).write(self._folder.notes)
        assert self._saver.notes
        return self._saver.notes

    def _unprofiled(self, backend: Backend, notes: Notes) -> Stage:
        """These follow the timed steps, as the detailed ones change the heap and with it the pace.

        They also keep the two profilers apart: PyTorch crashes if a region spans both.
        """
        first_ns = time.perf_counter_ns()
        times = []
        for _ in range(UNPROFILED_STEPS):
            start_ns = time.perf_counter_ns()
            yield
            times.append(time.perf_counter_ns() - start_ns)
        if backend.devices()[1:]:  # The host runs ahead of an accelerator, so only the sum is true.
            backend.synchronize()
            times = [(time.perf_counter_ns() - first_ns) // len(times)] * len(times)
        notes.unprofiled_steps_ns = times
        notes.write(self._folder.notes)

    def _detailed(self, backend: Backend, notes: Notes) -> Stage:
        tracer = LineTracer(self._user_files)
        tracer.name_modules(backend.modules(search=True))
        if census := backend.census():
            tracer.after_line = census.after_line
        execution_trace = self._folder.detail(".et.json")
        notes.detail_start_ns = time.time_ns()
        if is_unsafe := hazards.shows_one(self._folder.path / notes.trace.path):
            notes.warnings.append(hazards.WARNING)
        window = Window(backend, "detail", tracer, None if is_unsafe else execution_trace)
        try:
            window.start()
            tracer.start()
            for _ in self._marked(window, DETAILED_STEPS):
                yield
                if census:
                    census.end_step(self.steps - 1)
        finally:
            intact = tracer.stop()
            window.close()
            if not intact:
                notes.warnings.append("A debugger or tracer interrupted the recording of lines.")
            if window.steps and intact:
                notes.detail = window.save(self._folder.detail(backend.suffix), self._folder.path)
                if execution_trace.exists():
                    notes.execution_trace = File.of(execution_trace, self._folder.path)
                sources.quote(tracer.seen, notes.lines)
                self._opening.window = None
                if census:
                    notes.memory = census.finish(self._user_files)
                    unread = (tensor.unread for tensor in notes.memory.older)
                    sources.quote(((v.file, v.line) for v in unread if v), notes.lines)
            else:
                execution_trace.unlink(missing_ok=True)
            notes.write(self._folder.notes)

    def _marked(self, window: Window, count: int) -> Stage:
        for _ in range(count):
            window.begin_step(self.steps)
            yield
            window.end_step()
