"""Steps that are the calls of the function that `--step` names: the user's own, or a library's."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from dltoolkit.recording.backend import Backend
from dltoolkit.recording.recorder import Recorder
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import frames, stack_of, variables_of
from dltoolkit.recording.steps.decorating import StepFunction
from dltoolkit.recording.steps.finder import Callee, Kind
from dltoolkit.recording.syntax import Loop

if TYPE_CHECKING:
    from dltoolkit.recording.xla.calls import JittedCalls

ANY_OPTIMIZER = "optimizer.step"  # A trainer may keep its optimizer where the script never sees it.


class _Callable:
    """Stands in for a step that is no plain function, such as a scripted one."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = original, call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


class NamedStep:
    def __init__(self, name: str, recorder: Recorder, user_files: UserFiles) -> None:
        self.name = name
        self.jitted: JittedCalls | None = None
        self.is_compiling: Callable[[], bool] = bool
        self.own = StepFunction(name, user_files, self._as_step)
        self._parts = name.replace(":", ".").split(".")
        self._recorder = recorder
        self._user_files = user_files
        self._is_patched = False
        self._key: object = None  # Of the function, in case it is jitted.
        self._is_followed = False
        self._depth = 0
        self._result: object = None

    @property
    def was_found(self) -> bool:
        return self.own.was_found or self._is_patched or self._is_followed

    def on_call(self, callee: Callee, frame: FrameType) -> bool:
        is_update = callee.kind is Kind.UPDATE and self.name == ANY_OPTIMIZER
        if callee.key == self._key or (is_update and not self._is_patched):
            callee.is_followed = True
            self._step(callee.backend, frame)
        return False

    def on_line(self, frame: FrameType) -> None:
        """Look for a library's function by the script's own names, as in `model.generate`."""
        if self.was_found:
            return
        code, first = frame.f_code, self._parts[0]
        values = [frame.f_globals.get(first), sys.modules.get(first) if self._parts[1:] else None]
        if {first, "self"} & {*code.co_varnames, *code.co_cellvars, *code.co_freevars}:
            local = variables_of(frame)
            values[:0] = local.get(first), getattr(local.get("self"), "__dict__", {}).get(first)
        for value in values:
            if value is not None and not self._is_patched:
                with contextlib.suppress(Exception):  # It may not be what the name means.
                    self._patch(value, frame)

    def on_entry(self, frame: FrameType) -> None:
        pass

    def look(self, frame: FrameType) -> None:
        for caller in frames(frame):
            if self._user_files[caller.f_code.co_filename]:
                self.on_line(caller)

    def reporting(self, function: Any) -> Any:
        @functools.wraps(function)
        def step(*args: Any, **kwargs: Any) -> Any:
            if self.is_compiling():
                return function(*args, **kwargs)
            self.enter()
            try:
                result = function(*args, **kwargs)
            finally:
                self._depth -= 1
            self.leave(result)
            return result

        return step

    def enter(self) -> None:
        """In JAX a step ends just before the next, so that loading overlaps the device's work."""
        if not self._depth and self._is_jax() and self.jitted and not self.jitted.is_inside:
            result, self._result = self._result, None
            self._step(self.jitted.backend, sys._getframe(2), result)
        self._depth += 1

    def leave(self, result: object) -> None:
        if self._depth:
            return
        if self.jitted and self._is_jax():
            self._result = (
                result if self._recorder.is_active and not self.jitted.is_inside else None
            )
        elif backend := self._recorder.running_backend():
            self._step(backend, sys._getframe(2))

    def _is_jax(self) -> bool:
        return bool(self.jitted and self._recorder.running_backend() is self.jitted.backend)

    def _step(self, backend: Backend, frame: FrameType, result: object = None) -> None:
        if self._is_followed:
            self._recorder.step(backend, result)
        elif self._recorder.is_open and self._recorder.is_owner:
            self._is_followed = self._recorder.follow(backend, Loop.above(stack_of(frame)), 1)

    def _as_step(self, function: Any) -> Any:
        if self.jitted and (key := self.jitted.key_of(function)):
            self._key = key
            return function
        step = self.reporting(function)
        self._key = id(step.__code__), step.__name__  # In case it is jitted later.
        binds = inspect.isfunction(function) or hasattr(type(function), "__get__")
        return step if binds else _Callable(function, step)

    def _patch(self, value: Any, frame: FrameType) -> None:
        *path, name = self._parts
        if not path:  # As after `from torchdiffeq import odeint`.
            if inspect.isroutine(value) and frame.f_globals.get(name) is value:
                frame.f_globals[name], self._is_patched = self._as_step(value), True
            return
        owner = functools.reduce(getattr, path[1:], value)
        # On an instance it would be copied and pickled along with it.
        if not isinstance(owner, type | ModuleType) and name not in getattr(owner, "__dict__", ()):
            owner = type(owner)
        function = inspect.getattr_static(owner, name)
        if isinstance(function, staticmethod | classmethod):
            setattr(owner, name, type(function)(self._as_step(function.__func__)))
        elif callable(function):
            setattr(owner, name, self._as_step(function))
        else:
            return
        self._is_patched = True
