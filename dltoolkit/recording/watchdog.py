"""Get the main thread's attention while no step ends: to look for a loop, or to stop a profiler.

A profiler that is left running would fill the memory.
"""

import _thread
import ast
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

from dltoolkit.recording.stacks import frames

PATIENCE_STEPS = 10
POLL_SECONDS = 0.5

_SIGNAL = signal.SIGURG  # Ignored by default, and of no use to a training script.


class Watchdog:
    """`on_poll` runs in the main thread, which owns the profiler, until `stop` is called.

    It is told the running frame, and whether the step that was begun is overdue.
    """

    def __init__(self, min_seconds: float, on_poll: Callable[[FrameType, bool], None]) -> None:
        self.limit_seconds = min_seconds
        self._on_poll = on_poll
        self._began: float | None = None
        self._stopped = threading.Event()

    def begin_step(self) -> None:
        self._began = time.monotonic()

    def end_step(self) -> None:
        """Until the next begins, the time is the recorder's and not the program's."""
        began, self._began = self._began, None
        if began is not None:
            seconds = time.monotonic() - began
            self.limit_seconds = max(self.limit_seconds, PATIENCE_STEPS * seconds)

    def start(self) -> None:
        owner = getattr(handler := signal.getsignal(_SIGNAL), "__self__", None)
        is_free = handler is signal.SIG_DFL or isinstance(owner, Watchdog)  # A forking parent's.
        if is_free and threading.current_thread() is threading.main_thread():
            signal.signal(_SIGNAL, self.handle)
            _thread.start_new_thread(self._watch, ())  # Unknown to `threading`, as the sampler is.

    def stop(self) -> None:
        """The handler stays, idle: without one, Python complains of a call that is pending."""
        self._stopped.set()

    def handle(self, _signal: int, frame: FrameType | None) -> None:
        began = self._began
        if frame and not self._stopped.is_set() and not _parses(frame):
            self._on_poll(
                frame, began is not None and time.monotonic() - began > self.limit_seconds
            )

    def _watch(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            if signal.getsignal(_SIGNAL) == self.handle:
                _thread.interrupt_main(_SIGNAL)


def _parses(frame: FrameType) -> bool:
    """The collector can run a handler inside a parse, which in Python 3.11 a second one breaks."""
    return any(each.f_code is ast.parse.__code__ for each in frames(frame))
