"""Look at a thread's stack, many times a second, from another thread of the same process.

The maintained samplers do not fit: py-spy, Austin and Python's own need ptrace, which clusters
often forbid, and pyinstrument slows every call.
"""

import _thread
import sys
import threading
import time
from collections.abc import Callable

from dltoolkit.common.errors import reason
from dltoolkit.recording.settings import say
from dltoolkit.recording.stacks import Stack, stack_of

PERIOD_SECONDS = 0.01
FAST_SECONDS = 0.001

# The periods are scaled by these in turn, so that a loop of the same period is seen all over.
_STAGGER = (0.62, 1.24, 0.85, 1.47, 1.09, 0.71, 1.33, 0.94, 0.56, 1.19)


class Sampler:
    """Samples the thread that makes it. `on_sample` gets the time and the stack."""

    def __init__(self, on_sample: Callable[[int, Stack], None]) -> None:
        self.period_seconds = PERIOD_SECONDS
        self._on_sample = on_sample
        self._watched = threading.get_ident()
        self._stopped = False

    def start(self) -> None:
        # Unknown to `threading`, so that a script which joins all its threads still ends.
        _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        self._stopped = True

    def _run(self) -> None:
        try:
            while not self._stopped:
                for factor in _STAGGER:
                    time.sleep(self.period_seconds * factor)
                    if self._stopped:
                        break
                    stack = stack_of(sys._current_frames().get(self._watched))
                    self._on_sample(time.perf_counter_ns(), stack)
        except Exception as error:
            say(f"The clock failed, and the program goes on without it: {reason(error)}.")
