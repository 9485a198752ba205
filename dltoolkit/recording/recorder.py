"""Drive a recording from the program's steps and lines, and end it safely whatever happens."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Protocol

from dltoolkit.common.errors import reason
from dltoolkit.recording.backend import Backend
from dltoolkit.recording.clock.clock import Clock
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.lines import OnFrame, suspend
from dltoolkit.recording.opening import Opening
from dltoolkit.recording.resident import Growth
from dltoolkit.recording.saver import Saver
from dltoolkit.recording.settings import Settings, say
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import Tag
from dltoolkit.recording.stages import Stage, Stages
from dltoolkit.recording.syntax import Loop
from dltoolkit.recording.watchdog import Watchdog

STALL_FACTOR = 3  # A step may take this many times `max_seconds`, or longer if the others did.
MAX_LOOPS = 8  # That are profiled one after the other, each in the hope that it is the main one.


class Scout(Protocol):
    """Looks for the program's loop."""

    def on_line(self, frame: FrameType) -> None:
        """Each line of the user's, while the program is recorded from its start."""

    def on_entry(self, frame: FrameType) -> None:
        """Each call of any function, in that time."""

    def look(self, frame: FrameType) -> None:
        """The running frame, twice a second while no steps end."""


class Recorder:
    """A fault in here ends the recording, and never the program."""

    def __init__(
        self, folder: Folder, settings: Settings, user_files: UserFiles, is_whole: bool = False
    ) -> None:
        self.is_busy = self.has_failed = False
        self.is_open = True  # To a loop that has not been followed yet.
        self.when_idle: Callable[[], None] | None = None  # Called once, when no longer busy.
        self.after_step: Callable[[], None] = lambda: None  # After those at which it did something.
        self.scout: Scout | None = None
        self.clock = Clock(folder, user_files, is_whole)
        self.opening = Opening(settings, user_files, self._on_line, self._on_entry)
        self.saver = Saver(folder, settings, user_files, self.opening, self.clock)
        self._backends: list[Backend] = []
        self._stages = Stages(folder, settings, user_files, self.opening, self.saver, self.clock)
        self._running: Stage | None = None
        self._is_halted = False
        self._wake = 0  # The step at which there is something to do.
        self._loops = self._steps_at_silence = 0
        self._watchdog = Watchdog(STALL_FACTOR * settings.max_seconds, self._on_silence)
        self._growth = Growth()
        self._must_halt = ""  # The reason, until the profiler can be stopped.
        self._owner = os.getpid(), threading.get_ident()
        self._undo = contextlib.ExitStack()
        self._finished = False
        self._gave_way = False
        self.clock.start()
        os.register_at_fork(after_in_child=self._after_fork)

    @property
    def is_complete(self) -> bool:
        """Whether the followed loop has been through all stages."""
        return self._stages.is_complete

    @property
    def steps(self) -> int:
        """Of the followed loop."""
        return self._stages.steps

    @property
    def was_retimed(self) -> bool:
        return self._stages.was_retimed and not self._stages.is_profiling

    @property
    def is_active(self) -> bool:
        """Whether a profiler runs, or will."""
        return not (self._is_halted or self.is_complete)

    @property
    def is_owner(self) -> bool:
        """A profiler belongs to the thread that started it."""
        return self._owner == (os.getpid(), threading.get_ident())

    def attach(self, backend: Backend) -> None:
        """Say that the program has imported a framework."""
        self._backends.append(backend)
        backend.hide_from_compiler(Recorder.finish, Watchdog.handle, Tag.__call__)
        self._undo.callback(backend.watch_profilers(self._give_way))
        self._undo.callback(backend.watch_loaders(self.clock.open_loader))
        if self.is_active and len(self._backends) == 1 and self.is_owner:
            self._watchdog.start()
            self.opening.start()

    def running_backend(self) -> Backend | None:
        """A JAX program often imports torch too, for its loader."""
        started = [backend for backend in self._backends if backend.devices()]
        return max(started or self._backends, key=lambda b: b.compiles_by_running, default=None)

    def follow(
        self, backend: Backend, loop: Loop, steps: int, on_line: OnFrame | None = None
    ) -> bool:
        """Record this loop in place of any other. Its `steps`-th step has just ended.

        `on_line` must go on hearing of the user's lines, to tell its steps. False if not now.
        """
        if self.is_busy or not (self.is_open and self.is_owner and backend.can_switch()):
            return False
        with self.working():
            goes_on = self._running and self._stages.steps == steps - 1 == 1  # It is better known.
            if not goes_on:
                self._drop_stages()
                self._loops += 1
                self.is_open = self._loops < MAX_LOOPS
                self._is_halted = False
                self._running = self._stages.run(backend, on_line)
            self.clock.follow(loop, steps)
            self.clock.is_behind = backend.is_behind
            self._stages.steps = steps
        self._advance(None)
        return True

    def leave_loop(self) -> None:
        """Say that the followed loop was only set-up, and record again as from the start."""
        if self.is_open and not self.is_busy:
            with self.working():
                self._drop_stages()
                self._stages.steps, self._stages.is_complete = 0, False
                self.opening.start()

    def step(self, backend: Backend, result: object = None) -> None:
        """Say that a step of the followed loop has ended."""
        if self.is_busy or self._finished:
            return
        self.clock.ticks.append(time.perf_counter_ns())
        self._stages.steps += 1
        if self._stages.steps >= self._wake and self.is_owner and backend.can_switch():
            self._advance(result)

    def finish(self) -> None:
        """Save whatever has been recorded."""
        if self._finished or not self.is_owner:
            return
        self._finished = True
        self.is_open = False
        with self.working():
            self.clock.stop()
            self._watchdog.stop()
            self._halt()
        with self.working():
            self._undo.close()
            self.saver.finish(self._backends, self._stages.steps, self._gave_way)
        self.opening.drop_graph()

    def retire(self) -> None:
        """Record nothing more, and keep nothing: this process only starts the ones that matter."""
        with self.working():
            self.is_open = False
            self._halt()
            self.opening.window = None
            self.saver.discard()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self.is_busy = self.clock.is_ours = True
        try:
            yield
        except Exception as error:
            self.fail(error)
        finally:
            self.is_busy = self.clock.is_ours = False
            if action := self.when_idle:
                self.when_idle = None
                action()

    def fail(self, error: Exception) -> None:
        say(f"Recording failed, and the program goes on without it: {reason(error)}.")
        self.is_open, self.scout, self.has_failed = False, None, True
        with contextlib.suppress(Exception):
            self._halt()

    def _advance(self, result: object) -> None:
        self._wake = 1 << 62
        if self._must_halt:  # A part of this step was muted.
            self._give_up()
        with self.working(), self.clock.between_steps():
            self._watchdog.end_step()
            if self._running:
                self._stages.result = result
                self._wake = self._stages.steps + next(self._running)
                self._stages.result = None
                if self._stages.is_profiling:
                    self._watchdog.begin_step()
        self.after_step()

    def _give_way(self) -> None:
        """Two profilers at once would empty one of the traces."""
        if self.is_open and self.is_owner:
            if self.is_active:
                say("The script starts its own profiler, so recording ends here.")
            self._gave_way, self.is_open = True, False
            with self.working():
                self._halt()

    def _on_silence(self, frame: FrameType, is_overdue: bool) -> None:
        if self.is_busy:
            return
        with self.working():
            self.opening.keep_to_caps()
            if self._growth.is_too_much(self._stages.is_profiling):
                self._must_halt = "One step has more operators than the memory has room for"
            elif is_overdue:
                self._must_halt = (
                    f"No step has ended for {self._watchdog.limit_seconds:.3g} seconds"
                )
            for backend in self._backends if self._must_halt else ():
                backend.mute()
        if not all(backend.can_switch() for backend in self._backends):
            return
        if self._must_halt:
            self._give_up()
        elif self.scout and self.is_open and self._stages.steps == self._steps_at_silence:
            self._tell(self.scout.look, frame)
        self._steps_at_silence = self._stages.steps

    def _give_up(self) -> None:
        say(f"{self._must_halt}, so the profiler is stopped.")
        with self.working():
            self._halt()

    def _halt(self) -> None:
        self._is_halted = True
        try:
            self._drop_stages()
        finally:
            self.opening.close()

    def _drop_stages(self) -> None:
        running, self._running, self._must_halt = self._running, None, ""
        self._watchdog.end_step()
        if running:
            running.close()
            self.clock.kind = "plain"

    def _on_line(self, frame: FrameType) -> None:
        if self.is_active and not self.is_busy:
            with self.working():
                if backend := self.running_backend():
                    self.opening.advance(backend, frame)
            if self.scout:
                self._tell(self.scout.on_line, frame)

    def _on_entry(self, frame: FrameType) -> None:
        if self.scout and not self.is_busy:
            self._tell(self.scout.on_entry, frame)

    def _tell(self, listener: OnFrame, frame: FrameType) -> None:
        try:
            listener(frame)
        except Exception as error:
            self.fail(error)

    def _after_fork(self) -> None:
        self.clock.after_fork()
        if not self._finished:
            self._finished = self._is_halted = True
            self.is_open, self.scout = False, None
            for backend in self._backends:
                backend.after_fork()
            suspend()
