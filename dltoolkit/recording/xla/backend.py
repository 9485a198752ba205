"""Record with JAX's profiler."""

import contextlib
import functools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType
from typing import Any

import jax

from dltoolkit.recording.backend import Purpose
from dltoolkit.recording.lines import Marker
from dltoolkit.recording.patching import Undo, patch
from dltoolkit.recording.resident import give_back_freed, resident_bytes
from dltoolkit.recording.settings import say
from dltoolkit.recording.sources import holds
from dltoolkit.recording.stacks import HOME, Stack
from dltoolkit.recording.xla import flood
from dltoolkit.store.clock import Loader

# XLA's profiler keeps every operator of every turn of a loop on the CPU, and does not count them.
MAX_GROWTH_BYTES = 128 << 20
MAX_READ_BYTES = 512 << 20  # Of a matrix that is copied from the device to be looked at.

_start_trace = jax.profiler.start_trace


class JaxBackend:
    name = "jax"
    suffix = ".xplane.pb"
    marker: Marker | None = None  # The programs in the trace hold the lines.
    compiles_by_running = True

    def __init__(self) -> None:
        self.waits_for_steps = False  # If so, `pending` must be given the last call's result.
        self.pending: object = None
        self.is_profiling = False
        # In memory when the profiler started, or the last compilation ended.
        self.settled_bytes = 0
        self._latest: Callable[[], Any] = lambda: None
        self.is_running_eagerly: Callable[[], bool] = lambda: False
        self._foreign_folder: Path | None = None
        self._is_started: Callable[[], bool] = lambda: False
        try:
            from jax._src import core, source_info_util, traceback_util, xla_bridge

            self._is_started = xla_bridge.backends_are_initialized
            self.is_running_eagerly = core.trace_state_clean
            for frames in (source_info_util, traceback_util):
                frames.register_exclusion(HOME)
        except (ImportError, AttributeError) as error:
            say(f"This JAX lacks a private function ({error}), so only steps are recorded.")

    def devices(self, frame: FrameType | None = None) -> tuple[str, ...]:
        # The profiler would start them, before the program has chosen or connected its own.
        return ("all",) if self._is_started() and not (frame and self.tuning_steps()) else ()

    def tuning_steps(self) -> int:
        """With PGLE, JAX profiles a function's first calls, and then compiles it again."""
        settings = jax.config.values
        return settings["jax_pgle_profiling_runs"] + 1 if settings.get("jax_enable_pgle") else 0

    def threads(self) -> int:
        return os.cpu_count() or 1

    def can_switch(self) -> bool:
        return True

    def mute(self) -> None:
        """It can always be stopped."""

    def can_restart(self) -> bool:
        return True

    def hide_from_compiler(self, *functions: Callable[..., Any]) -> None:
        """JAX compiles only what it is given."""

    def session(self, purpose: Purpose, execution_trace: Path | None = None) -> "_JaxSession":
        return _JaxSession(self, purpose)

    def end_graph(self) -> None:
        """XLA's graph costs nothing to record."""

    def step_marker(self, number: int) -> AbstractContextManager[Any]:
        marker: AbstractContextManager[Any]
        marker = jax.profiler.StepTraceAnnotation("step", step_num=number)
        return marker

    def end_step(self, result: object) -> None:
        """A call returns before its work is done, and nothing ties a CPU's work to its call.

        A GPU's kernels are tied to their launches, so it may run behind as it always does.
        """
        pending, self.pending = self.pending, None
        if self.waits_for_steps:
            known = result is not None or pending is not None
            self.wait_for((result, pending) if known else jax.live_arrays())

    def synchronize(self) -> None:
        self.wait_for(jax.live_arrays())

    def watch(self, result: Any) -> None:
        """Say what the last step gave. One array of it tells when it is done."""
        while type(result) is tuple and result:
            result = result[-1]  # Usually the loss, which is quicker to reach than a model's leaf.
        if type(result).__name__ != "ArrayImpl":
            result = next(reversed(jax.tree.leaves(result)), None)
        if type(result).__name__ == "ArrayImpl":
            self._latest = weakref.ref(result)

    def is_behind(self) -> bool | None:
        with contextlib.suppress(RuntimeError):  # It was donated to a later call.
            return None if (latest := self._latest()) is None else not latest.is_ready()
        return None

    def wait_for(self, result: object) -> None:
        leaves = jax.tree.leaves(result)
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array) and not _is_traced(leaf)]
        jax.block_until_ready([array for array in arrays if not array.is_deleted()])

    def modules(self, search: bool) -> None:
        return None

    def census(self) -> None:
        return None

    def watcher(self) -> None:
        return None

    def filled(self, matrix: Any, stride: int) -> float | None:
        """It is read on the host, as a program of ours would be compiled and logged."""
        import numpy as np

        if isinstance(matrix, jax.Array):
            if not matrix.is_fully_addressable or matrix.nbytes > MAX_READ_BYTES:
                return None
            matrix = np.asarray(matrix)
        rows = matrix[..., ::stride, :]
        return int(np.count_nonzero(rows)) / int(rows.size)

    def on_host(self, array: Any) -> tuple[Any, bool]:
        import numpy as np

        return np.asarray(array if isinstance(array, jax.Array) else None), False

    def watch_profilers(self, on_start: Callable[[], None]) -> Undo:
        def announced(start: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(start)
            def wrapper(log_dir: Any, *args: Any, **kwargs: Any) -> Any:
                self._foreign_folder = Path(log_dir).absolute()
                on_start()
                return start(log_dir, *args, **kwargs)

            return wrapper

        undo = contextlib.ExitStack()
        for name in ("start_trace", "trace"):
            undo.callback(patch(jax.profiler, name, announced(getattr(jax.profiler, name))))
        with contextlib.suppress(AttributeError):
            undo.callback(self._postpone_tuning(jax._src.profiler.PGLEProfiler))
        return undo.close

    def watch_loaders(self, on_start: Callable[[Loader, Stack], None]) -> Undo:
        return lambda: None

    def foreign_trace(self) -> Path | None:
        return _newest_trace(self._foreign_folder) if self._foreign_folder else None

    def after_fork(self) -> None:
        """JAX cannot run in a forked process."""

    def _postpone_tuning(self, tuner: Any) -> Undo:
        """PGLE raises an error if it finds a profiler running. It tunes in a later call instead."""
        trace = tuner.trace

        def postponed(runner: Any, *args: Any, **kwargs: Any) -> Any:
            return trace(None if self.is_profiling else runner, *args, **kwargs)

        return patch(tuner, "trace", postponed)


class _JaxSession:
    def __init__(self, backend: JaxBackend, purpose: Purpose) -> None:
        self._backend = backend
        self._purpose = purpose
        self._lock = threading.Lock()
        self._watched: threading.Event | None = None
        self._is_flooded = False
        self._scratch: Path | None = None
        self._trace = b""

    def start(self) -> None:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0  # It slows every Python call.
        self._scratch = Path(tempfile.mkdtemp(prefix="dltoolkit-"))
        _start_trace(self._scratch, profiler_options=options)
        self._backend.is_profiling, self._backend.settled_bytes = True, resident_bytes()
        self._backend.waits_for_steps = jax.default_backend() == "cpu"
        if self._purpose == "opening" and self._backend.waits_for_steps:
            self._watched = flood.watch(self._on_flood)

    def stop(self) -> None:
        self._backend.is_profiling = self._backend.waits_for_steps = False
        self._backend.pending = None
        if self._watched:
            self._watched.set()
        self._take_trace()
        if len(self._trace) * 4 > MAX_GROWTH_BYTES:
            # The next session would fill the freed memory again, without any growth to see.
            give_back_freed()

    def is_full(self) -> bool:
        backend = self._backend
        return self._is_flooded or (
            backend.waits_for_steps and resident_bytes() - backend.settled_bytes > MAX_GROWTH_BYTES
        )

    def save(self, path: Path) -> list[str]:
        path.write_bytes(self._trace)
        if self._is_flooded:
            return ["A compiled loop filled the profiler with its turns, so the trace ends there."]
        if jax.default_backend() != "gpu" or b"/device:GPU" in self._trace:
            return []
        return [
            "The job used a GPU, but the trace has no kernel. Look for a message about CUPTI in "
            "the job's log. `dltoolkit doctor` checks whether recording works on this machine."
        ]

    def has_work(self, path: Path) -> bool:
        return holds(path, rb"PjitFunction|jit_")

    def _on_flood(self) -> None:
        self._is_flooded = True
        with contextlib.suppress(Exception):  # The trace is lost, but the program goes on.
            self._take_trace()

    def _take_trace(self) -> None:
        with self._lock:
            scratch, self._scratch = self._scratch, None
            if scratch:
                try:
                    self._trace = _stop(scratch)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)


def _stop(scratch: Path) -> bytes:
    """The public way also converts the trace to JSON, which holds the program up for seconds."""
    with contextlib.suppress(AttributeError):
        state = jax._src.profiler._profile_state
        stop, reset = state.profile_session.stop, state.reset
        with state.lock:
            trace = bytes(stop())
            reset()
        return trace
    jax.profiler.stop_trace()
    path = _newest_trace(scratch)
    return path.read_bytes() if path else b""


def _is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def _newest_trace(folder: Path) -> Path | None:
    return max(folder.glob("plugins/profile/*/*.xplane.pb"), key=os.path.getmtime, default=None)
