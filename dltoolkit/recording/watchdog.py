"""Notice that steps have stopped coming, since a profiler left running would fill the memory."""

import _thread
import signal
import threading
import time
from collections.abc import Callable

PATIENCE_STEPS = 10
POLL_SECONDS = 0.5

_SIGNAL = signal.SIGURG  # Ignored by default, and of no use to a training script.


class Watchdog:
    """`on_stall` runs in the main thread, which owns the profiler, until `stop` is called."""

    def __init__(self, min_seconds: float, on_stall: Callable[[], None]) -> None:
        self.limit_seconds = min_seconds
        self._on_stall = on_stall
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
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(_SIGNAL) is signal.SIG_DFL:
            signal.signal(_SIGNAL, self._handle)
            threading.Thread(target=self._watch, name="dltoolkit", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if signal.getsignal(_SIGNAL) == self._handle:
            signal.signal(_SIGNAL, signal.SIG_DFL)

    def _is_overdue(self) -> bool:
        began = self._began
        return began is not None and time.monotonic() - began > self.limit_seconds

    def _watch(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            if self._is_overdue() and signal.getsignal(_SIGNAL) == self._handle:
                _thread.interrupt_main(_SIGNAL)

    def _handle(self, *_: object) -> None:
        if self._is_overdue():
            self._on_stall()
