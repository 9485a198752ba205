"""Every use of PyTorch's private interface. Each falls back, with a warning, if it is absent."""

import contextlib
import functools
import gc
import operator
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from dltoolkit.recording.lines import Marker
from dltoolkit.recording.patching import Undo, after_import, patch
from dltoolkit.recording.settings import say
from dltoolkit.recording.stacks import frames

_CONSEQUENCES = {
    "_C._profiler._RecordFunctionFast": "the detailed steps are slower",
    "_C._current_graph_task_id": "a step that ends inside the backward pass is not noticed",
    "_C._autograd._get_sequence_nr": "the line that keeps an autograd graph is not found",
    "_C._storage_Use_Count": "variables that are never read again are not found",
    "_C._dynamo.eval_frame.set_code_exec_strategy": "recording may add graph breaks",
    "_C._dynamo.eval_frame._FrameExecStrategy": "recording may add graph breaks",
    "_C._dynamo.eval_frame._FrameAction": "recording may add graph breaks",
    "_dynamo.trace_rules.add": "torch.compile may fail on the recorder's code",
    "Tensor._reduce_ex_internal": "a tensor that is only saved may seem to be unread",
    "_dynamo.callback_handler": "compiling is slower while lines are recorded",
    "autograd._enable_record_function": "loader workers may collect events that nobody reads",
    "autograd._profiler_enabled": "a profiler that is already running is not noticed",
    "autograd.profiler.profile._prepare_trace": "the script's own profiler is not noticed",
    "optim.Optimizer.profile_hook_step": "the steps of a compiled optimizer are not noticed",
}
_REGION_FILES = tuple(
    os.path.join(os.path.dirname(torch.__file__), name)
    for name in ("_dynamo", "_functorch", "_library", "_ops.py", "autograd")
)


@functools.cache
def _find(name: str) -> Any:
    try:
        if name.startswith("_dynamo."):  # Not yet an attribute of torch while it is being imported.
            return operator.attrgetter(name.partition(".")[2])(sys.modules["torch._dynamo"])
        return operator.attrgetter(name)(torch)
    except AttributeError:
        say(f"This PyTorch has no torch.{name}, so {_CONSEQUENCES[name]}.")
        return None


def marker() -> Marker:
    found: Marker = _find("_C._profiler._RecordFunctionFast") or torch.profiler.record_function
    return found


def in_backward() -> bool:
    task = _find("_C._current_graph_task_id")
    return bool(task and task() != -1)


def next_node_number() -> int | None:
    """The sequence number that this thread's next autograd node will have."""
    peek = _find("_C._autograd._get_sequence_nr")
    return int(peek()) if peek else None


def node_number(node: Any) -> int:
    """A leaf's node has the highest number there is."""
    return int(node._sequence_nr())


def is_sole_user(tensor: torch.Tensor, storage: torch.UntypedStorage) -> bool:
    """The Python object of the storage counts as a user too."""
    users = _find("_C._storage_Use_Count")
    return bool(users and tensor._use_count() == 1 and users(storage._cdata) == 2)


def is_profiling() -> bool:
    enabled = _find("autograd._profiler_enabled")
    return bool(enabled and enabled())


def record_this_thread(on: bool) -> None:
    if enable := _find("autograd._enable_record_function"):
        enable(on)


def hide_from_compiler(*functions: Callable[..., Any], callees: bool = True) -> None:
    """Keep torch.compile from compiling these when they are called under a compiled function."""
    home = "_C._dynamo.eval_frame"
    if (
        (apply := _find(f"{home}.set_code_exec_strategy"))
        and (strategy := _find(f"{home}._FrameExecStrategy"))
        and (action := _find(f"{home}._FrameAction"))
    ):
        for function in functions:
            deeper = action.SKIP if callees else action.DEFAULT
            apply(function.__code__, strategy(action.SKIP, deeper))
    else:
        after_import("torch._dynamo", _hide_all_files)


@functools.cache
def _hide_all_files() -> None:
    """Coarser, since a compiled function that calls one of our wrappers breaks its graph there."""
    if skip := _find("_dynamo.trace_rules.add"):
        skip("dltoolkit.recording")


def around_compiles(before: Callable[..., None], after: Callable[..., None]) -> None:
    def register() -> None:
        if (handler := _find("_dynamo.callback_handler")) and before not in handler.start_callbacks:
            handler.register_start_callback(before)
            handler.register_end_callback(after)

    after_import("torch._dynamo", register)


def in_region(frame: FrameType | None) -> bool:
    """Whether PyTorch has called this frame from inside an operator or a compiled region."""
    return any(caller.f_code.co_filename.startswith(_REGION_FILES) for caller in frames(frame))


def end_annotations() -> None:
    """One that is still open would write to its profiler's freed memory if it ended under the next.

    Ending an annotation twice does nothing.
    """
    for found in gc.get_referrers(torch.profiler.record_function):
        if (
            type(found) is torch.profiler.record_function
            and getattr(found, "record", None) is not None
        ):
            found.__exit__(None, None, None)


def unregister(observer: Any) -> None:
    """In an older PyTorch the public way imports the compiler, even in the middle of its import."""
    if hasattr(observer, "get_resources_dir"):
        observer.unregister_callback()
    else:
        torch._C._profiler._remove_execution_trace_observer()
        observer._registered = False


def before_any_profiler(callback: Callable[[], None]) -> Undo:
    if not (prepare := _find("autograd.profiler.profile._prepare_trace")):
        return lambda: None

    def prepare_trace(*args: Any, **kwargs: Any) -> Any:
        callback()
        return prepare(*args, **kwargs)

    return patch(torch.autograd.profiler.profile, "_prepare_trace", prepare_trace)


def show_exports() -> Undo:
    """Have pickling (so `torch.save`) and DLPack read a tensor, with NumPy's idle operator.

    Otherwise it looks unused. This lasts throughout, as all steps must run the same operators.
    """

    def reading(export: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(export)
        def read(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if type(tensor) is torch.Tensor and not tensor.is_conj():
                tensor.resolve_conj()
            return export(tensor, *args, **kwargs)

        return read

    exports = [
        (torch.Tensor, "__dlpack__"),
        (torch, "to_dlpack"),
        (torch.utils.dlpack, "to_dlpack"),
    ]
    if _find("Tensor._reduce_ex_internal"):
        exports.append((torch.Tensor, "_reduce_ex_internal"))
    undo = contextlib.ExitStack()
    for owner, name in exports:
        undo.callback(patch(owner, name, reading(getattr(owner, name))))
    return undo.close


def wrap_optimizer_steps(wrap: Callable[[Any], Any]) -> bool:
    """The public hook runs inside the optimizer's annotation, and is compiled along with it."""
    if hook := _find("optim.Optimizer.profile_hook_step"):
        wrapper = staticmethod(lambda step: wrap(hook(step)))
        patch(torch.optim.Optimizer, "profile_hook_step", wrapper)
    return bool(hook)
