"""Time a job that is one compiled loop, whose turns no Python sees."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

import jax

from dltoolkit.recording.clock.labels import users_line
from dltoolkit.recording.recorder import Recorder
from dltoolkit.recording.resident import resident_bytes
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import stack_of
from dltoolkit.recording.steps.finder import StepFinder
from dltoolkit.recording.xla.backend import JaxBackend
from dltoolkit.store.notes import Scan

LEAST_TURNS = 8
MANY_TURNS = 64  # Of so many, only the first are profiled, and the rest give the pace.
PROFILED_SECONDS = 0.2
OPEN_ENDED_SECONDS = 2.0  # Its turns may be long, and their number is unknown.
REST_RATIO = 4
SEEN_TURNS = 10  # If fewer fit in that time, they are long, and a profiler does not slow them.

_COMPILED = "/jax/core/compile/backend_compile_duration"


class Scans:
    """There is no `finder` if the user has named the step."""

    def __init__(
        self,
        recorder: Recorder,
        backend: JaxBackend,
        finder: StepFinder | None,
        user_files: UserFiles,
    ) -> None:
        self.turns = 0  # Of the longest outermost loop that was traced since the last call.
        self.has_loop = False  # That one, or one whose turns are unknown.
        self._recorder = recorder
        self._backend = backend
        self._finder = finder
        self._user_files = user_files
        self._around: list[int] = []  # The turns of the loops that are being traced.
        self._compiled_ns = 0
        jax.monitoring.register_event_duration_secs_listener(self._on_duration)

    @contextlib.contextmanager
    def tracing(self, turns: int) -> Iterator[None]:
        """A short loop, as over a few seeds, only repeats the one inside it."""
        if not 0 < turns < LEAST_TURNS and all(0 < each < LEAST_TURNS for each in self._around):
            self.turns, self.has_loop = max(self.turns, turns * math.prod(self._around)), True
        self._around.append(turns)
        try:
            yield
        finally:
            self._around.pop()

    def after_call(self, result: object) -> None:
        """The first call of a program with a loop. If it comes again, its calls are the steps."""
        if self._around:  # The call was only traced, for a program that is compiled ahead of time.
            return
        turns, self.turns, self.has_loop = self.turns, 0, False
        recorder, began_ns = self._recorder, self._compiled_ns
        window = recorder.opening.window
        if recorder.is_busy or not (window and window.is_open and began_ns and recorder.is_owner):
            return
        ends: list[int] = []

        def wait() -> None:
            with contextlib.suppress(Exception):  # The program will meet its own error.
                self._backend.wait_for(result)
                ends.append(time.perf_counter_ns())

        (waiter := threading.Thread(target=wait, name="dltoolkit", daemon=True)).start()
        scan = Scan(turns, None, None, users_line(stack_of(sys._getframe()), self._user_files))
        seconds = PROFILED_SECONDS if turns >= MANY_TURNS else math.inf
        self._profile(waiter, seconds if turns else OPEN_ENDED_SECONDS)
        if not ends or window.is_full:  # The loop may have ended while a full profiler stopped.
            scan.profiled_ns = time.perf_counter_ns() - began_ns
            with recorder.working():
                recorder.opening.close(wait=False)
            stopping_ns = time.perf_counter_ns() - began_ns - scan.profiled_ns
            waiter.join(turns * PROFILED_SECONDS / SEEN_TURNS)
            if not ends and turns >= MANY_TURNS:
                self._profile_again(waiter)
            # Stopping the profiler can take a core from the loop, so most of it must come later.
            rest_ns = ends[0] - began_ns - scan.profiled_ns if ends else 0
            if rest_ns < REST_RATIO * stopping_ns or recorder.opening.window is not window:
                scan.profiled_ns = 0
        waiter.join()
        if ends and ends[0] - began_ns > (((old := recorder.saver.scan) and old.ns) or 0):
            scan.ns = ends[0] - began_ns
            recorder.saver.scan, recorder.saver.scan_window = scan, recorder.opening.window

    def _make_way(self, frame: FrameType) -> None:
        """Set-up and compiling may have used up the opening, or passed for the program's loop."""
        recorder, opening = self._recorder, self._recorder.opening
        is_free = recorder.is_open and recorder.is_owner and not recorder.is_busy
        if not (self.has_loop and self._finder and is_free) or (
            opening.has_room and not self._finder.followed
        ):
            return
        if self._finder.is_past_set_up(frame):
            self._finder.leave_set_up()
            with recorder.working():
                opening.advance(self._backend, frame)

    def _profile(self, waiter: threading.Thread, seconds: float) -> None:
        """Wait for the loop to end, unless the opening's time or its memory is used up first."""
        opening = self._recorder.opening
        until = time.monotonic() + min(seconds, opening.seconds_left)
        while waiter.is_alive() and (left := until - time.monotonic()) > 0:
            waiter.join(min(left, PROFILED_SECONDS))
            if opening.window and opening.window.is_full:
                return

    def _profile_again(self, waiter: threading.Thread) -> None:
        opening, began = self._recorder.opening, time.monotonic()
        first = opening.window
        with self._recorder.working():
            opening.start()
            opening.advance(self._backend, sys._getframe())
        self._profile(waiter, math.inf)
        is_shorter = time.monotonic() - began < PROFILED_SECONDS
        with self._recorder.working():
            opening.close(wait=False)
        if is_shorter:
            opening.window = first

    def _on_duration(self, event: str, _seconds: float, **_: object) -> None:
        if event == _COMPILED:
            try:
                self._make_way(sys._getframe())
            except Exception as error:  # It would end the program's own call.
                self._recorder.fail(error)
            self._compiled_ns = time.perf_counter_ns()
            self._backend.settled_bytes = resident_bytes()


def turns_of(loop: str, args: Any, kwargs: Any) -> int:
    """Of a call of one of JAX's loops; 0 if only the running program knows."""
    if loop == "while_loop":
        return 0
    with contextlib.suppress(Exception):  # JAX will say what is wrong with the arguments.
        if loop == "fori_loop":
            given = dict(zip(("lower", "upper"), args, strict=False)) | kwargs
            bounds = given["upper"], given["lower"]
            return bounds[0] - bounds[1] if all(type(bound) is int for bound in bounds) else 0
        names = ("f", "xs") if loop == "map" else ("f", "init", "xs", "length")
        given = dict(zip(names, args, strict=False)) | kwargs
        length = given.get("length") or jax.tree.leaves(given["xs"])[0].shape[0]
        return int(length // (given.get("batch_size") or 1))
    return 0
