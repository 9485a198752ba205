"""Record with PyTorch's profiler."""

import contextlib
import functools
import gc
import json
import os
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.profiler import ExecutionTraceObserver

from dltoolkit.common.errors import reason
from dltoolkit.recording.backend import Purpose
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.lines import LineTracer, Marker, resume, suspend
from dltoolkit.recording.patching import Undo, patch
from dltoolkit.recording.pytorch import devices, inputs, kineto, loaders, private
from dltoolkit.recording.pytorch.census import TorchCensus
from dltoolkit.recording.pytorch.modules import ModulePaths, Origins
from dltoolkit.recording.resident import resident_bytes
from dltoolkit.recording.settings import Settings, say
from dltoolkit.recording.sources import UserFiles, holds
from dltoolkit.recording.stacks import Stack
from dltoolkit.store.clock import Loader

QUICK_LOOKS = 200  # For a first tensor, at each line. Later ones are some time apart.
LOOK_SECONDS = 0.05
MAX_OPENING_NODES = 40_000  # Of autograd's graph. Each brings 5 to 25 events.
MAX_GROWTH_BYTES = 512 << 20  # Stopping the profiler takes several times what it has gathered.


class TorchBackend:
    name = "pytorch"
    suffix = ".pt.trace.json"
    compiles_by_running = False

    def __init__(self, folder: Folder, settings: Settings, user_files: UserFiles) -> None:
        self.marker: Marker | None = private.marker()
        self._folder = folder
        self._settings = settings
        self._user_files = user_files
        self._origins = Origins(user_files)
        self._may_begin = not devices.is_gpu_build()
        self._looks, self._next_look = 0, 0.0
        self._preparing = False
        self._foreign_trace: Path | None = None
        self._execution_trace: Path | None = None
        self._opening: _TorchSession | None = None
        if not torch.profiler.kineto_available():
            say("This PyTorch was built without Kineto, so lines, shapes and kernels are missing.")
        private.hide_from_compiler(
            LineTracer.on_call, LineTracer.on_event, _TorchSession.on_collection
        )
        private.record_this_thread(True)  # A forked rank was muted.
        private.around_compiles(suspend, resume)
        # The compiler runs each operator many times, on tensors that hold nothing.
        private.around_compiles(self.end_graph, self.end_graph)

    def devices(self, frame: FrameType | None = None) -> tuple[str, ...]:
        started = devices.started()
        if frame and not (self._may_begin or started) and time.monotonic() > self._next_look:
            self._looks += 1
            self._next_look = time.monotonic() + LOOK_SECONDS * (self._looks > QUICK_LOOKS)
            self._may_begin = devices.computes_on_cpu(frame, self._user_files)
        return ("cpu", *started) if self._may_begin or started else ()

    def tuning_steps(self) -> int:
        return 0

    def is_capturing(self) -> bool:
        return devices.is_capturing()

    def threads(self) -> int:
        return int(torch.get_num_threads())

    def can_switch(self) -> bool:
        # A synchronize would break the capture of a graph, and stopping a profiler does one.
        return not private.in_backward() and not devices.is_capturing()

    def mute(self) -> None:
        if private.in_backward():  # The engine sets this back after each of its nodes.
            private.record_this_thread(False)

    def can_restart(self) -> bool:
        return not private.in_region(sys._getframe())

    def hide_from_compiler(self, *functions: Callable[..., Any]) -> None:
        private.hide_from_compiler(*functions)

    def session(self, purpose: Purpose, execution_trace: Path | None = None) -> "_TorchSession":
        observer = None
        if execution_trace:
            observer = ExecutionTraceObserver().register_callback(str(execution_trace))
            self._execution_trace = execution_trace.absolute()
        profile = torch.profiler.profile(
            # The first profiler decides for the whole process whether Kineto can see a GPU.
            activities=torch.profiler.supported_activities(),
            record_shapes=purpose in ("opening", "detail") and self._settings.detail == "full",
            profile_memory=purpose.startswith("detail"),
        )
        session = _TorchSession(profile, observer, self._folder, purpose)
        self._preparing = True
        try:
            with kineto.listening(session.messages), devices.selected(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*Profiler clears events")  # It has one cycle.
                profile.prepare_trace()
        finally:
            self._preparing = False
        self._opening = session if purpose == "opening" else None
        return session

    def end_graph(self, *_: object) -> None:
        if session := self._opening:
            self._opening = None
            session.end_graph()

    def step_marker(self, number: int) -> AbstractContextManager[Any]:
        annotate: Marker = torch.profiler.record_function
        return annotate(f"ProfilerStep#{number}")

    def end_step(self, result: object) -> None:
        """Each kernel is tied to its launch, so the device may run behind as it always does."""

    def is_behind(self) -> bool | None:
        return None  # To ask from another thread would break the capture of a graph.

    def synchronize(self) -> None:
        devices.synchronize()

    def modules(self, search: bool) -> ModulePaths:
        return ModulePaths(search, self._origins)

    def census(self) -> TorchCensus | None:
        try:
            return TorchCensus()
        except Exception as error:  # It looks at every object of a program that we do not know.
            say(f"The tensors could not be counted: {reason(error)}.")
            return None

    def watcher(self) -> inputs.InputWatcher:
        return inputs.InputWatcher(self._user_files)

    def filled(self, matrix: Any, stride: int) -> float | None:
        return inputs.filled(matrix, stride)

    def on_host(self, array: Any) -> tuple[Any, bool]:
        return inputs.on_host(array)

    def watch_profilers(self, on_start: Callable[[], None]) -> Undo:
        if private.is_profiling():
            on_start()
        export = torch.profiler.profile.export_chrome_trace

        @functools.wraps(export)
        def export_chrome_trace(profile: Any, path: str, *args: Any, **kwargs: Any) -> Any:
            if not isinstance(getattr(profile, "dltoolkit", None), _TorchSession):
                self._foreign_trace = Path(path).absolute()
            return export(profile, path, *args, **kwargs)

        register = ExecutionTraceObserver.register_callback

        @functools.wraps(register)
        def register_callback(*args: Any, **kwargs: Any) -> Any:
            self.end_graph()  # A process has one observer, and a second would write nothing.
            return register(*args, **kwargs)

        undo = contextlib.ExitStack()
        undo.callback(patch(ExecutionTraceObserver, "register_callback", register_callback))
        undo.callback(patch(torch.profiler.profile, "export_chrome_trace", export_chrome_trace))
        undo.callback(private.before_any_profiler(lambda: None if self._preparing else on_start()))
        undo.callback(private.show_exports())
        undo.callback(self._origins.watch())
        return undo.close

    def watch_loaders(self, on_start: Callable[[Loader, Stack], None]) -> Undo:
        return loaders.watch(self._folder, self._user_files, on_start)

    def foreign_trace(self) -> Path | None:
        return self._foreign_trace

    def after_fork(self) -> None:
        self._opening = None  # Its file is the parent's to end.
        private.record_this_thread(False)
        if self._execution_trace:  # The child's later threads would go on writing to it.
            _disconnect(self._execution_trace)


class _TorchSession:
    def __init__(self, profile: Any, observer: Any, folder: Folder, purpose: Purpose) -> None:
        profile.dltoolkit = self
        self.messages: list[str] = []
        self._profile = profile
        self._observer = observer
        self._folder = folder
        self._purpose = purpose
        self._first_node = self._first_bytes = 0
        self._marker = private.marker()
        self._collection: AbstractContextManager[Any] | None = None
        self._started = self._has_rank = self._used_device = False

    def start(self) -> None:
        self._started = True
        self._has_rank = torch.distributed.is_available() and torch.distributed.is_initialized()
        older = torch.empty(1, device="cpu") if self._profile.profile_memory else None
        with kineto.listening(self.messages), devices.selected():
            if self._observer:
                self._observer.start()
            self._profile.start_trace()
            # PyTorch warns of the first in each thousand frees of an older block. Let it be ours.
            del older
        gc.callbacks.append(self.on_collection)
        self._first_node, self._first_bytes = private.next_node_number() or 0, resident_bytes()

    def on_collection(self, phase: str, _info: object) -> None:
        """The profiler's own record of collections needs stacks, which slow every call."""
        if phase == "start":
            self._collection = self._marker("Python GC")
            self._collection.__enter__()
        elif self._collection:
            self._collection.__exit__(None, None, None)
            self._collection = None

    def end_graph(self) -> None:
        if observer := self._observer:
            self._observer = None
            with kineto.listening(self.messages):
                observer.stop()
            private.unregister(observer)

    def stop(self) -> None:
        if not self._started:
            self.start()
        gc.callbacks.remove(self.on_collection)
        private.end_annotations()
        self.end_graph()
        if not self._has_rank and self._folder.world_size > 1:
            ranks = {"rank": self._folder.rank, "world_size": self._folder.world_size}
            self._profile.add_metadata_json("distributedInfo", json.dumps(ranks))
        self._used_device = bool(devices.in_use())
        with kineto.listening(self.messages), devices.selected():
            self._profile.stop_trace()

    def is_full(self) -> bool:
        """At the start of a program the memory grows with its data, and so tells nothing."""
        if self._purpose == "opening":
            return (private.next_node_number() or 0) - self._first_node > MAX_OPENING_NODES
        return self._purpose == "timed" and resident_bytes() - self._first_bytes > MAX_GROWTH_BYTES

    def save(self, path: Path) -> list[str]:
        with kineto.listening(self.messages):
            self._profile.export_chrome_trace(str(path))
        said = " ".join(f"{text.rstrip('.')}." for text in self.messages)
        if not path.exists():
            raise OSError(f"the profiler wrote no trace. {said}".strip())
        if self._used_device and not holds(path, rb'"cat": ?"kernel"'):
            cause = f"PyTorch's profiler said: {said}" if said else "Its profiler gave no reason."
            return [
                f"The job used a GPU, but the trace has no kernel. {cause} "
                "`dltoolkit doctor` checks whether recording works on this machine."
            ]
        is_idle = (
            devices.is_gpu_build() and not devices.started()
        )  # It complains of any lack of GPUs.
        return [f"PyTorch's profiler said: {said}"] if said and not is_idle else []

    def has_work(self, path: Path) -> bool:
        return holds(path, rb'"aten::|"cat": ?"kernel"|Torch-Compiled')


def _disconnect(path: Path) -> None:
    """Send what this process writes to that open file nowhere."""
    for number in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(number), path.stat()):
                with open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), number)
