"""Record with PyTorch's profiler. Imported only once the program has imported torch."""

import contextlib
import functools
import gc
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.profiler import ExecutionTraceObserver, ProfilerActivity

from dltoolkit.common.errors import reason
from dltoolkit.recording import torch_private
from dltoolkit.recording.backend import Purpose
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.lines import LineTracer, Marker, resume, suspend
from dltoolkit.recording.patching import Undo, patch
from dltoolkit.recording.settings import Settings, say
from dltoolkit.recording.torch_census import TorchCensus
from dltoolkit.recording.torch_modules import ModulePaths

_ACCELERATORS = ("cuda", "xpu")  # ROCm goes by the first.


class TorchBackend:
    name = "pytorch"
    suffix = ".pt.trace.json"
    compiles_by_running = False

    def __init__(self, folder: Folder, settings: Settings) -> None:
        self.marker: Marker | None = torch_private.marker()
        self._folder = folder
        self._settings = settings
        self._preparing = False
        self._foreign_trace: Path | None = None
        self._opening: _TorchSession | None = None
        if not torch.profiler.kineto_available():
            say("This PyTorch was built without Kineto, so lines, shapes and kernels are missing.")
        torch_private.hide_from_compiler(
            LineTracer.on_call, LineTracer.on_event, _TorchSession.on_collection
        )
        torch_private.around_compiles(suspend, resume)
        # The compiler runs each operator many times, on tensors that hold nothing.
        torch_private.around_compiles(self.end_graph, self.end_graph)

    def devices(self) -> tuple[str, ...]:
        # Asking whether CUDA is available would start it, before CUDA_VISIBLE_DEVICES may be set.
        started = (
            n for n in _ACCELERATORS if hasattr(torch, n) and getattr(torch, n).is_initialized()
        )
        return ("cpu", *started)

    def threads(self) -> int:
        return int(torch.get_num_threads())

    def can_switch(self) -> bool:
        return not torch_private.in_backward()

    def can_restart(self) -> bool:
        return not torch_private.in_region()

    def hide_from_compiler(self, *functions: Callable[..., Any]) -> None:
        torch_private.hide_from_compiler(*functions)

    def session(self, purpose: Purpose, execution_trace: Path | None = None) -> "_TorchSession":
        observer = None
        if execution_trace:
            observer = ExecutionTraceObserver().register_callback(str(execution_trace))
        profile = torch.profiler.profile(
            activities=[getattr(ProfilerActivity, name.upper()) for name in self.devices()],
            record_shapes=purpose != "timed" and self._settings.detail == "full",
            profile_memory=purpose == "detail",
        )
        self._preparing = True
        try:
            with _quiet_kineto():
                profile.prepare_trace()
        finally:
            self._preparing = False
        session = _TorchSession(profile, observer, self._folder)
        self._opening = session if purpose == "opening" else None
        if observer and purpose == "opening":  # Detailed steps must run just what the timed do.
            session.with_graph.callback(torch_private.show_saving())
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

    def synchronize(self) -> None:
        for name in self.devices()[1:]:
            getattr(torch, name).synchronize()

    def modules(self, search: bool) -> ModulePaths:
        return ModulePaths(search)

    def census(self) -> TorchCensus | None:
        try:
            return TorchCensus()
        except Exception as error:  # It looks at every object of a program that we do not know.
            say(f"The tensors could not be counted: {reason(error)}.")
            return None

    def watch_profilers(self, on_start: Callable[[], None]) -> Undo:
        if torch_private.is_profiling():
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
        undo.callback(
            torch_private.before_any_profiler(lambda: None if self._preparing else on_start())
        )
        return undo.close

    def foreign_trace(self) -> Path | None:
        return self._foreign_trace

    def after_fork(self) -> None:
        self._opening = None  # Its file is the parent's to end.
        torch_private.mute_this_thread()

    def watch_steps(self, on_step: Callable[[object, str], object]) -> None:
        """Call `on_step` with the optimizer and its name after each of its steps."""
        inside = threading.local()  # One optimizer may drive another.

        def stepped(optimizer: object, *_: object) -> None:
            if not torch.compiler.is_compiling():
                on_step(optimizer, f"{type(optimizer).__name__}.step")

        def wrap(step: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(step)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                if torch.compiler.is_compiling() or getattr(inside, "step", False):
                    return step(*args, **kwargs)
                inside.step = True
                try:
                    result = step(*args, **kwargs)
                finally:
                    inside.step = False
                stepped(args[0])
                return result

            torch_private.hide_from_compiler(wrapper, callees=False)
            return wrapper

        torch_private.hide_from_compiler(stepped)
        if not torch_private.wrap_optimizer_steps(wrap):
            register_optimizer_step_post_hook(stepped)


class _TorchSession:
    def __init__(self, profile: Any, observer: Any, folder: Folder) -> None:
        profile.dltoolkit = self
        self.with_graph = contextlib.ExitStack()  # Closed when the execution trace ends.
        self._profile = profile
        self._observer = observer
        self._folder = folder
        self._marker = torch_private.marker()
        self._collection: AbstractContextManager[Any] | None = None
        self._started = self._has_rank = False

    def start(self) -> None:
        self._started = True
        self._has_rank = torch.distributed.is_available() and torch.distributed.is_initialized()
        older = torch.empty(1, device="cpu") if self._profile.profile_memory else None
        if self._observer:
            with _without_stderr():
                self._observer.start()
        self._profile.start_trace()
        if older is not None:
            # PyTorch warns of the first in each thousand frees of an older block. Let it be ours.
            with _without_stderr():
                del older
        gc.callbacks.append(self.on_collection)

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
            self.with_graph.close()
            with _without_stderr():
                observer.stop()
            torch_private.unregister(observer)

    def stop(self) -> None:
        if not self._started:
            self.start()
        gc.callbacks.remove(self.on_collection)
        torch_private.end_annotations()
        self.end_graph()
        if not self._has_rank and self._folder.world_size > 1:
            ranks = {"rank": self._folder.rank, "world_size": self._folder.world_size}
            self._profile.add_metadata_json("distributedInfo", json.dumps(ranks))
        self._profile.stop_trace()

    def save(self, path: Path) -> None:
        self._profile.export_chrome_trace(str(path))


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """The observer logs its start and its stop as warnings, into the script's own output."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def _quiet_kineto() -> Iterator[None]:
    """Kineto reads this once, when it starts. Otherwise it logs each start and stop."""
    if "KINETO_LOG_LEVEL" in os.environ:
        yield
        return
    os.environ["KINETO_LOG_LEVEL"] = "6"
    try:
        yield
    finally:
        del os.environ["KINETO_LOG_LEVEL"]
