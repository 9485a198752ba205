"""Find the steps of a script that does not know that it is being recorded."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dltoolkit.recording.backend import Backend
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.patching import after_import
from dltoolkit.recording.recorder import Recorder
from dltoolkit.recording.settings import Settings

if TYPE_CHECKING:
    from dltoolkit.recording.jax_backend import JaxBackend
    from dltoolkit.recording.torch_backend import TorchBackend

# If another is called this often while the chosen one is not, that one was set-up code.
SET_UP_CALLS = 20


class _Callable:
    """Stands in for a step that is no plain function, such as a scripted one."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = original, call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


class StepFinder:
    """A step is a call of the named function, or else of the first optimizer or jitted function
    to be called twice. `after_step` runs after each step that is recorded."""

    def __init__(
        self,
        recorder: Recorder,
        folder: Folder,
        settings: Settings,
        named: str | None,
        after_step: Callable[[], None],
    ) -> None:
        self.name = named  # Of what makes the steps.
        self._recorder = recorder
        self._folder = folder
        self._settings = settings
        self._is_named = named is not None
        self._after_step = after_step
        self._torch: TorchBackend | None = None
        self._jax: JaxBackend | None = None
        self._is_compiling: Callable[[], bool] = bool
        self._called: set[int] = set()
        self._anchor: int | None = None
        self._others: Counter[int] = Counter()  # Calls since the anchor's last.
        self._depth = 0
        self._result: object = None

    def install(self) -> None:
        after_import("torch", self._attach_torch)
        after_import("jax", self._attach_jax)

    def as_step(self, function: Any) -> Any:
        """The decorator of the function that `--step` names."""
        if self._jax and (origin := self._jax.origin_of_jitted(function)):
            self._anchor = id(origin)
            return function
        step = self._reporting(function)
        self._anchor = id(step.__code__)  # In case it is jitted later.
        binds = inspect.isfunction(function) or hasattr(type(function), "__get__")
        return step if binds else _Callable(function, step)

    def _reporting(self, function: Any) -> Any:
        @functools.wraps(function)
        def step(*args: Any, **kwargs: Any) -> Any:
            if self._is_compiling():
                return function(*args, **kwargs)
            self._enter()
            try:
                result = function(*args, **kwargs)
            finally:
                self._depth -= 1
            self._leave(result)
            return result

        return step

    def _attach_torch(self) -> None:
        import torch

        from dltoolkit.recording import torch_private
        from dltoolkit.recording.torch_backend import TorchBackend

        self._torch = backend = TorchBackend(self._folder, self._settings)
        if self._is_named:
            self._is_compiling = torch.compiler.is_compiling
            torch_private.hide_from_compiler(StepFinder._enter, StepFinder._leave)
            torch_private.hide_from_compiler(self._reporting(print), callees=False)
        else:
            backend.watch_steps(functools.partial(self._on_call, backend))
        self._recorder.attach(backend)

    def _attach_jax(self) -> None:
        from dltoolkit.recording.jax_backend import JaxBackend

        self._jax = backend = JaxBackend()
        backend.watch_steps(functools.partial(self._on_call, backend))
        self._recorder.attach(backend)

    def _on_call(self, backend: Backend, callee: object, name: str) -> bool:
        key, is_first = id(callee), not self._called
        if self._anchor is None and not self._is_named:
            if key in self._called:
                self._anchor = key
            self._called.add(key)
        self._others[key] += 1
        if self._others[key] > SET_UP_CALLS and not self._is_named:
            self._anchor = key
        if key == self._anchor:
            self.name = self.name if self._is_named else name
            self._others.clear()
        if key == self._anchor or (is_first and not self._is_named):
            self._step(backend)
        return self._recorder.is_active

    def _enter(self) -> None:
        if not self._depth and (jax := self._running_jax()) and not jax.is_inside_jit:
            result, self._result = self._result, None
            self._step(jax, result)
        self._depth += 1

    def _leave(self, result: object) -> None:
        if not self._depth and self._recorder.is_active:
            if jax := self._running_jax():
                self._result = None if jax.is_inside_jit else result
            elif self._torch:
                self._step(self._torch)

    def _running_jax(self) -> "JaxBackend | None":
        return self._jax if self._jax and (self._jax.devices() or not self._torch) else None

    def _step(self, backend: Backend, result: object = None) -> None:
        if self._recorder.is_active:
            self._recorder.step(backend, result)
            self._after_step()
