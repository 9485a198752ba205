"""The memory that the recorded process holds, which a profiler's records can multiply."""

import contextlib
import ctypes
import os
from pathlib import Path

from dltoolkit.common.resources import memory_limits

STOP_RATIO = 7  # To stop and save, PyTorch's profiler needs this many times what it has gathered.
LEAST_BYTES, MOST_BYTES = 256 << 20, 1536 << 20  # That it may gather, whatever the room.
STEADY_LOOKS = 4  # The program's own arrays mostly come at once.


class Growth:
    """Tells from regular looks that a profiler gathers more than the job has room for."""

    def __init__(self) -> None:
        self._own_bytes = self._last_bytes = self._rises = 0
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._limit_bytes = min([physical, *memory_limits()])

    def is_too_much(self, is_profiling: bool) -> bool:
        size, before = resident_bytes(), self._last_bytes
        self._last_bytes = size
        self._rises = self._rises + 1 if is_profiling and size > before else 0
        if not is_profiling:
            self._own_bytes = max(self._own_bytes, size)
        room = (self._limit_bytes - self._own_bytes) // STOP_RATIO
        allowed = min(max(room, LEAST_BYTES), MOST_BYTES)
        return self._rises >= STEADY_LOOKS and size - self._own_bytes > allowed


def resident_bytes() -> int:
    """0 on a system that does not tell."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


def give_back_freed() -> None:
    """glibc keeps what small objects have left, and other C libraries have no such call."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)
