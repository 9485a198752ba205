"""Count how often each line of the user's runs, by the lines that led to it, and what it calls."""

import contextlib
import functools
import inspect
import itertools
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from dltoolkit.recording.account import spelling
from dltoolkit.recording.account.arguments import Numbers, obstacle
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import HOME, call_end, is_call, variables_of
from dltoolkit.recording.watchdog import Watchdog
from dltoolkit.store.account import Call, Change, InnerLoop, Obstacle, Place, Visit

MAX_NODES = 5000
MAX_CALLS = 16  # Of one line.
MAX_PARTS = 16  # Of an argument that is a tuple, list or dictionary.

_STAND_INS = {"_Jitted.__call__": "jitted", "_Differentiated._differentiated": "jax.grad"}

Fingerprint = tuple[tuple[Change, object], ...]

# The methods of torchdiffeq that do not adapt their steps.
FIXED_STEPS = (
    *("euler", "midpoint", "heun2", "heun3", "rk4"),
    *("explicit_adams", "implicit_adams", "fixed_adams"),
)


@dataclass(slots=True)
class _Call:
    name: str
    end: tuple[int, int]  # The line and column at which the call's text ends.
    count: int = 0
    step: int = -1  # The last in which its arguments were looked at.
    arguments: dict[int | str, Fingerprint] = field(default_factory=dict)
    changing: dict[int | str, Change] = field(default_factory=dict)
    obstacles: dict[int | str, Obstacle] = field(default_factory=dict)
    large: dict[int | str, Numbers] = field(default_factory=dict)
    is_own: bool = False  # It is a function of the user's, and no wrapper.
    rtol: float | None = None
    has_fixed_steps: bool = False
    creates_graph: bool = False
    same: dict[str, weakref.ref[Any]] | None = None  # The JAX arrays that every step has passed.


@dataclass(slots=True, eq=False)
class Node:
    place: Place
    caller: "Node | None"
    runs: int = 0
    turns: int = 0  # Times that a loop jumped back to it.
    calls: dict[tuple[int, str, int], _Call] = field(default_factory=dict)


class CallTree:
    """`on_call` is told of the first call from each place in each step."""

    def __init__(self, user_files: UserFiles, on_call: Callable[[], None]) -> None:
        self.steps = 0  # Those that have ended. The caller counts them.
        self._user_files = user_files
        self._on_call = on_call
        self._nodes: dict[tuple[Node | None, Place], Node] = {}

    def node(self, caller: Node | None, place: Place) -> Node | None:
        if (found := self._nodes.get((caller, place))) is None and len(self._nodes) < MAX_NODES:
            found = self._nodes[caller, place] = Node(place, caller)
        return found

    def call(self, node: Node, user: FrameType, frame: FrameType) -> None:
        """`frame` has begun. It counts if the user's frame called it, or our wrapper of it."""
        back, code = frame.f_back, frame.f_code
        if back is not user and not (back and back.f_back is user and _is_wrapper(back.f_code)):
            return
        if _is_wrapper(code) or (back and back.f_code is Watchdog.handle.__code__):
            return  # A signal's handler runs on top of whatever line it interrupts.
        key = user.f_lasti, code.co_filename, code.co_firstlineno
        if not (call := node.calls.get(key)):
            if len(node.calls) >= MAX_CALLS:
                return
            at = user.f_code, user.f_lasti
            end = call_end(*at) if is_call(*at) else (0, 0)
            call = node.calls[key] = _Call(self._name(frame), end)
            call.is_own = self._user_files[code.co_filename] and not _passes_on(code)
        call.count += 1
        if call.step != self.steps:
            call.step = self.steps
            with contextlib.suppress(Exception):  # These are objects of a program we do not know.
                self._on_call()
                _compare(call, frame)
                if call.is_own and "jax" in sys.modules:
                    _note_obstacles(call, _parameters(frame))
                if "create_graph" in code.co_varnames:
                    call.creates_graph = variables_of(frame).get("create_graph") is True
                if (
                    "rtol" in code.co_varnames
                    and type(rtol := variables_of(frame)["rtol"]) is float
                ):
                    call.rtol = rtol
                    call.has_fixed_steps = variables_of(frame).get("method") in FIXED_STEPS

    def visits(self) -> list[Visit]:
        numbers = self._numbers()
        return [
            Visit(node.place, numbers[node.caller], node.runs, _calls(node))
            for node in self._nodes.values()
        ]

    def loops(self) -> list[InnerLoop]:
        numbers, found = self._numbers(), []
        for node in self._nodes.values():
            if node.turns > self.steps and (loop := spelling.loop_at(*node.place)):
                file, _, function = node.place
                header, last = (file, loop.lineno, function), loop.end_lineno or loop.lineno
                # A comprehension's first turn shows no jump, but it does show its calls.
                called = [call.count for call in node.calls.values() if call.count < node.runs]
                turns, carries = max([node.turns, *called]), spelling.carried(loop)
                found.append(InnerLoop(header, last, numbers[node.caller], turns, carries))
        return found

    def _numbers(self) -> dict[Node | None, int | None]:
        return {None: None} | {node: n for n, node in enumerate(self._nodes.values())}

    def _name(self, frame: FrameType) -> str:
        code = frame.f_code
        if code.co_filename.startswith(HOME):
            return _STAND_INS[code.co_qualname]
        if self._user_files[code.co_filename]:
            return code.co_qualname
        return f"{str(frame.f_globals.get('__name__')).partition('.')[0]}.{code.co_qualname}"


def _is_wrapper(code: CodeType) -> bool:
    """A stand-in for one of JAX's functions is not passed over: that may have no frame."""
    return code.co_filename.startswith(HOME) and code.co_qualname not in _STAND_INS


def _calls(node: Node) -> list[Call]:
    found = []
    for call in node.calls.values():
        syntax = spelling.call_ending(node.place[0], *call.end)
        if not syntax:
            found.append(Call(call.name, call.count))
            continue
        texts: dict[int | str, str] = {k.arg: spelling.text(k) for k in syntax.keywords if k.arg}
        if len(syntax.args) == sum(isinstance(key, int) for key in call.arguments):
            texts.update(enumerate(map(spelling.text, syntax.args)))
        changing = [(texts[key], how) for key, how in call.changing.items() if key in texts]
        spelt, same = spelling.text(syntax.func), list(call.same or ())
        flags = call.has_fixed_steps, call.creates_graph
        names = {key: str(key) for key in call.obstacles} if call.is_own else texts
        obstacles = [(names[key], kind) for key, kind in call.obstacles.items() if key in names]
        found.append(
            Call(call.name, call.count, spelt, changing, call.rtol, same, *flags, obstacles)
        )
    return found


def _passes_on(code: CodeType) -> bool:
    """It is a function of `*args` and `**kwargs`, as every compiler's wrapper is."""
    both = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return code.co_flags & both == both


def _compare(call: _Call, frame: FrameType) -> None:
    if not _passes_on(code := frame.f_code):
        return
    variables, first = variables_of(frame), code.co_argcount + code.co_kwonlyargcount
    args, kwargs = (variables[name] for name in code.co_varnames[first : first + 2])
    for key, value in (*enumerate(args), *kwargs.items()):
        now = _fingerprint(value)
        for before, after in zip(call.arguments.get(key, now), now, strict=False):
            if before != after:
                call.changing[key] = after[0]
        call.arguments[key] = now
        if isinstance(value, int | float):
            _note_obstacles(call, [(key, value)])
    if call.name == "jitted":
        _compare_arrays(call, inspect.unwrap(variables["self"]), args, kwargs)


def _parameters(frame: FrameType) -> Iterable[tuple[str, Any]]:
    """A bound method can be jitted whatever its object is."""
    code, variables = frame.f_code, variables_of(frame)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return ((name, variables.get(name)) for name in names if name != "self")


def _note_obstacles(call: _Call, arguments: Iterable[tuple[int | str, Any]]) -> None:
    for key, value in arguments:
        kind, call.large[key] = obstacle(value, call.large.get(key))
        if kind:
            call.obstacles[key] = kind


def _compare_arrays(call: _Call, function: Any, args: Any, kwargs: Any) -> None:
    """A JAX array cannot change, so the same object has the same values."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    arrays = {
        f"{function.__name__}.{name}": value
        for name, value in (*zip(names, args, strict=False), *kwargs.items())
        if type(value).__name__ == "ArrayImpl"
    }
    earlier = call.same
    call.same = {
        key: weakref.ref(array)
        for key, array in arrays.items()
        if earlier is None or (key in earlier and earlier[key]() is array)
    }


def _fingerprint(value: Any, depth: int = 2) -> Fingerprint:
    """What a compiler might make a part of the program. It keeps no tensor alive."""
    if type(value) in (int, float, bool, str):
        return (("value", repr(value)),)
    if type(value) in (types.FunctionType, functools.partial):
        return (("function", id(value)),)
    if type(value) in (tuple, list, dict) and depth:
        parts = itertools.islice(value.values() if type(value) is dict else value, MAX_PARTS)
        return tuple(each for part in parts for each in _fingerprint(part, depth - 1))
    if type(value).__name__ in ("Tensor", "ArrayImpl", "ndarray"):
        return (("shape", str(tuple(value.shape))),)
    return ()
