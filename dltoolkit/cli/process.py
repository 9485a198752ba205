"""Settings that suit a short-lived analysis, and would not suit a program that imports us."""

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # glibc's, for `mallopt`.


def tune(threads: int) -> None:
    os.environ.setdefault("POLARS_MAX_THREADS", str(threads))
    # No linear algebra is done, and NumPy would start a thread for each of a login node's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # One heap for NumPy and Arrow, so that each reuses what the other has freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    sys.setswitchinterval(0.0003)  # The thread that feeds DuckDB must not wait long for the GIL.
    if sys.platform == "linux":
        # Otherwise each temporary column is mapped afresh, at a page fault for every 4 kB.
        import ctypes

        with contextlib.suppress(AttributeError):
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
            # What a thread frees in a heap of its own is of no use to the next phase.
            libc.mallopt(_M_ARENA_MAX, threads)


@contextlib.contextmanager
def ending_cleanly() -> Iterator[None]:
    """Unwinds on Slurm's SIGTERM or a lost login, which would leave gigabytes of scratch files."""
    from dltoolkit.db.database import interrupt_all

    received = [int(signal.SIGINT)]

    def end(number: int, _: object) -> None:
        received.append(number)
        interrupt_all()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    untouched = (signal.SIG_DFL, signal.default_int_handler)
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) in untouched:
            signal.signal(number, end)
    try:
        yield
    except RuntimeError as error:
        if str(error) != "Query interrupted":  # What DuckDB makes of any signal's exception.
            raise
        raise SystemExit(128 + received[-1]) from None


def skip_teardown() -> None:
    """Spare the interpreter its last collection, which visits every object of every library."""
    gc.freeze()
