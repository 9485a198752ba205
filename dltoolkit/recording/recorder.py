"""Drive a recording from the program's steps and lines, and end it safely whatever happens."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from dltoolkit.common.errors import reason
from dltoolkit.recording.backend import Backend
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.lines import suspend
from dltoolkit.recording.opening import Opening
from dltoolkit.recording.saver import Saver
from dltoolkit.recording.settings import Settings, say
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stages import Stage, Stages
from dltoolkit.recording.watchdog import Watchdog
from dltoolkit.store.notes import Notes

STALL_FACTOR = 3  # A step may take this many times `max_seconds`, or longer if the others did.


class Recorder:
    """A fault in here ends the recording, and never the program."""

    def __init__(self, folder: Folder, settings: Settings, user_files: UserFiles) -> None:
        self.is_active = True
        self.is_complete = False
        self.is_busy = False
        self.when_idle: Callable[[], None] | None = None  # Called once, when no longer busy.
        self._backends: list[Backend] = []
        self._opening = Opening(settings, user_files, self._on_line)
        self._saver = Saver(folder, settings, user_files, self._opening)
        self._stages = Stages(folder, settings, user_files, self._opening, self._saver)
        self._running: Stage | None = None
        self._watchdog = Watchdog(STALL_FACTOR * settings.max_seconds, self._on_stall)
        self._owner = os.getpid(), threading.get_ident()
        self._undo = contextlib.ExitStack()
        self._finished = False
        self._gave_way = False

    @property
    def notes(self) -> Notes | None:
        return self._saver.notes

    def attach(self, backend: Backend) -> None:
        """Say that the program has imported a framework."""
        self._backends.append(backend)
        backend.hide_from_compiler(Recorder.finish, Recorder._on_stall)
        self._undo.callback(backend.watch_profilers(self._give_way))
        if self.is_active and len(self._backends) == 1 and self._is_owner():
            os.register_at_fork(after_in_child=self._after_fork)
            self._opening.start()

    def step(self, backend: Backend, result: object = None) -> None:
        """Say that a step has ended."""
        if not (self.is_active and self._is_owner() and backend.can_switch()) or self.is_busy:
            return
        with self._working():
            backend.end_step(result)
            self._stages.steps += 1
            self._running = self._running or self._stages.run(backend, self._watchdog)
            self._watchdog.end_step()
            try:
                next(self._running)
                self._watchdog.begin_step()
            except StopIteration:
                self.is_active, self.is_complete = False, True

    def finish(self) -> None:
        """Save whatever has been recorded."""
        if self._finished or not self._is_owner():
            return
        self._finished = True
        with self._working():
            self._halt()
        with self._working():
            self._undo.close()
            self._saver.finish(self._backends, self._stages.steps, self._gave_way)
        self._opening.drop_graph()

    def _give_way(self) -> None:
        """Two profilers at once would empty one of the traces."""
        if self.is_active and self._is_owner():
            say("The script starts its own profiler, so recording ends here.")
            self._gave_way = True
            with self._working():
                self._halt()

    def _on_stall(self) -> None:
        if not self.is_busy and all(backend.can_switch() for backend in self._backends):
            waited = self._watchdog.limit_seconds
            say(f"No step has ended for {waited:.3g} seconds, so recording ends here.")
            with self._working():
                self._halt()

    def _halt(self) -> None:
        self.is_active = False
        self._watchdog.stop()
        try:
            if self._running:
                self._running.close()
        finally:
            self._opening.close()

    def _on_line(self) -> None:
        if self.is_active and not self.is_busy:
            with self._working():
                # A JAX program often imports torch too, for its loader.
                started = [backend for backend in self._backends if backend.devices()]
                if started:
                    self._opening.advance(max(started, key=lambda b: b.compiles_by_running))

    def _after_fork(self) -> None:
        if self.is_active:
            self.is_active = False
            for backend in self._backends:
                backend.after_fork()
            suspend()

    def _is_owner(self) -> bool:
        """A profiler belongs to the thread that started it."""
        return self._owner == (os.getpid(), threading.get_ident())

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        self.is_busy = True
        try:
            yield
        except Exception as error:
            say(f"Recording failed, and the program goes on without it: {reason(error)}.")
            with contextlib.suppress(Exception):
                self._halt()
        finally:
            self.is_busy = False
            if action := self.when_idle:
                self.when_idle = None
                action()
