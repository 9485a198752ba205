"""Report the calls that can mark a JAX program's steps: of jitted and differentiated functions.

Each is reported before it is made. A step that ends just before the next call lets the loading of
a batch overlap the device's work, as it does unrecorded.
"""

import functools
import operator
import types
from collections.abc import Callable
from sys import _getframe
from threading import get_ident
from types import FrameType
from typing import Any

import jax

from dltoolkit.recording.patching import patch
from dltoolkit.recording.stacks import HOME
from dltoolkit.recording.steps.finder import Callee, Kind
from dltoolkit.recording.xla.backend import JaxBackend
from dltoolkit.recording.xla.scans import Scans, turns_of

MAX_CALLEES = 10_000


class JittedCalls:
    def __init__(
        self, backend: JaxBackend, on_call: Callable[[Callee, FrameType], bool], scans: Scans
    ) -> None:
        self.backend = backend
        self.running: Callee | None = None
        self.covered: object = self  # The tag of a frame whose further calls tell nothing.
        self.on_call = on_call
        self.on_jit: Callable[[FrameType, str], None] = lambda *_: None
        self.scans = scans
        self.thread = get_ident()
        self._callees: dict[object, Callee] = {}
        for name in ("jit", "pmap"):
            patch(jax, name, self._watched_jit(getattr(jax, name)))
        for name in ("grad", "value_and_grad"):
            patch(jax, name, self._watched_grad(getattr(jax, name)))
        for name in ("scan", "fori_loop", "map", "while_loop"):
            patch(jax.lax, name, self._watched_loop(getattr(jax.lax, name)))
        patch(jax.stages.Compiled, "__call__", self._watched_program(jax.stages.Compiled.__call__))

    @property
    def is_inside(self) -> bool:
        return self.running is not None

    def key_of(self, function: object) -> object:
        """That of the function's calls; None if it is not jitted."""
        return function._callee.key if isinstance(function, _Jitted) else None

    def callee(self, function: Any, kind: Kind = Kind.CALL) -> Callee:
        """Known by its code, as `jax.jit(f)(x)` in a loop makes a new function each time."""
        name = getattr(function, "__name__", "a function")
        while not _is_ours(function) and (
            inner := getattr(function, "__wrapped__", None) or _partial_of(function)
        ):
            function = inner
        return self._known((id(getattr(function, "__code__", type(function))), name), name, kind)

    def _known(self, key: object, name: str, kind: Kind) -> Callee:
        if len(self._callees) > MAX_CALLEES:
            self._callees.clear()
        return self._callees.setdefault((key, kind), Callee(self.backend, key, name, kind))

    def call(self, callee: Callee, function: Any, args: Any, kwargs: Any) -> Any:
        if self.running or get_ident() != self.thread:
            return function(*args, **kwargs)
        if self.on_call(callee, _getframe(2)):
            self.covered = _getframe(2).f_trace
        self.running = callee
        try:
            result = function(*args, **kwargs)
        finally:
            self.running = None
        if self.backend.waits_for_steps:
            self.backend.pending = result
        if callee.is_followed:
            self.backend.watch(result)
        if self.scans.has_loop:
            self.scans.after_call(result)
        return result

    def _watched_jit(self, jit: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(jit)
        def wrapper(*args: Any, **options: Any) -> Any:
            if not args and "fun" not in options:
                return functools.partial(wrapper, **options)
            callee = self.callee(args[0] if args else options["fun"])
            if get_ident() == self.thread:
                self.on_jit(_getframe(1), callee.name)
            return _Jitted(jit(*args, **options), callee, self)

        return wrapper

    def _watched_grad(self, grad: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(grad)
        def wrapper(fun: Any, *given: Any, **options: Any) -> Any:
            return _Differentiated(
                grad(fun, *given, **options), self.callee(fun, Kind.GRADIENT), self
            )

        return wrapper

    def _watched_loop(self, loop: Callable[..., Any]) -> Callable[..., Any]:
        callee = self.callee(loop)

        @functools.wraps(loop)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            def traced() -> Any:
                with self.scans.tracing(turns_of(loop.__name__, args, kwargs)):
                    return loop(*args, **kwargs)

            is_lowered = not self.backend.is_running_eagerly()
            return traced() if is_lowered else self.call(callee, traced, (), {})

        return wrapper

    def _watched_program(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """One that was compiled ahead of time."""

        @functools.wraps(call)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            callee = self._known(id(args[0]), "a compiled program", Kind.CALL)
            return self.call(callee, call, args, kwargs)

        return wrapper


class _Jitted:
    """Stands in for a jitted function, whose own type cannot be told to report its calls.

    Its `__dict__` must hold nothing of ours: `functools.wraps` copies that onto whatever is made
    of the function, such as its gradient, where a `lower` would then compile the wrong program.
    """

    __slots__ = ("__dict__", "__weakref__", "_callee", "_calls", "_function")

    __wrapped__: Any

    def __init__(self, function: Any, callee: Callee, calls: JittedCalls) -> None:
        self._function = function
        self._callee = callee
        self._calls = calls
        functools.update_wrapper(self, function, updated=())

    # `jax.stages.Wrapped` looks for these two on the class.
    lower = property(lambda self: self._function.lower)
    trace = property(lambda self: self._function.trace)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        calls = self._calls
        if _getframe(1).f_trace is calls.covered and not calls.backend.waits_for_steps:
            return self._function(*args, **kwargs)
        return calls.call(self._callee, self._function, args, kwargs)

    def __get__(self, instance: object, _owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self._function], 0)  # A copy is the function itself.

    def __repr__(self) -> str:
        return repr(self._function)


class _Differentiated(_Jitted):
    """Stands in for what `jax.grad` gives. A jitted function that calls one is a training step."""

    __slots__ = ()

    def _differentiated(self, /, *args: Any, **kwargs: Any) -> Any:
        calls = self._calls
        if calls.running and get_ident() == calls.thread:
            calls.running.kind = Kind.GRADIENT
        return calls.call(self._callee, self._function, args, kwargs)

    __call__ = _differentiated  # By this name a sampled stack tells it from a jitted call.


def _partial_of(function: object) -> object:
    return function.func if isinstance(function, functools.partial) else None


def _is_ours(function: object) -> bool:
    code = getattr(function, "__code__", None)
    return bool(code and code.co_filename.startswith(HOME))
