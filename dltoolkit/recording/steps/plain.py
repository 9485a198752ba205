"""Loops that call no model, optimizer or jitted function, such as a simulation's.

Only Python's trace function can tell their turns, which slows the Python in them a little.
"""

import ast
import gc
import inspect
import itertools
import re
import sys
import time
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from dltoolkit.recording import lines
from dltoolkit.recording.account.activities import compiles
from dltoolkit.recording.recorder import Recorder
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import frames, line_of, stack_of, tag, tracing, variables_of
from dltoolkit.recording.steps.finder import (
    LONGEST_TURN_NS,
    SET_UP_NS,
    TINY_TURN_NS,
    Callee,
    Kind,
    Repeat,
    StepFinder,
)
from dltoolkit.recording.syntax import Block, Loop, code_at, loops_around

LEAST_NS = 10_000_000  # A loop that is over sooner is not worth a profiler.
MANY_TURNS = 16
PATIENCE_NS = 30_000_000_000  # For a loop to show that it is the one.
MAX_REFERENTS = 200

_FRAMEWORKS = ("torch", "jax", "jaxlib")


@dataclass(slots=True)
class _Watch:
    block: Block
    start: int  # The instruction that begins a turn. Its line may come up again within one.
    began_ns: int
    calls: int  # The finder's count at the last turn.
    count: int = 0
    last_ns: int = 0
    shortest_ns: int = LONGEST_TURN_NS  # Of its turns. The first ones load code and make plans.
    repeat: Repeat | None = None
    is_refused: bool = False


class PlainLoops:
    """`is_early` says that a better mark of the steps, such as an update, is still expected."""

    def __init__(
        self,
        recorder: Recorder,
        finder: StepFinder,
        user_files: UserFiles,
        is_early: Callable[[], bool],
        is_in_model: Callable[[], bool],
    ) -> None:
        self._recorder = recorder
        self._finder = finder
        self._user_files = user_files
        self._is_early = is_early
        self._is_in_model = is_in_model
        self._watches: dict[tuple[int, int], _Watch | None] = {}  # By code and line.
        self._followed: _Watch | None = None
        self._codes: dict[int, CodeType] = {}  # Those that our own trace function follows.
        self._beside: Repeat | None = None  # The loop that was followed when that last looked.
        self._give_up_ns = 0

    def on_line(self, frame: FrameType) -> None:
        key = id(frame.f_code), frame.f_lineno
        if key not in self._watches:
            self._watches[key] = self._watch_at(frame)
        followed = self._followed
        if followed and self._finder.followed is not followed.repeat:
            self._stop()
        elif followed and key[0] in self._codes and key[1] not in followed.block:
            self._leave(followed)
        if (watch := self._watches[key]) and watch.start == frame.f_lasti:
            self._turn(watch, frame)

    def look(self, frame: FrameType) -> None:
        """Follow the lines of the user's loops that are running now."""
        now_ns = time.perf_counter_ns()
        if lines.is_tracing() or self._is_early() or self._finder.running_kind():
            return
        if self._codes:
            if not self._followed and now_ns > self._give_up_ns:
                self._stop()
        elif now_ns > self._give_up_ns + PATIENCE_NS or not self._give_up_ns:
            looping = [f for f in frames(frame) if self._user_files[f.f_code.co_filename]]
            looping = [f for f in looping if _may_hold_steps(f)]
            if looping and not sys.gettrace():
                self._give_up_ns = now_ns + PATIENCE_NS
                self._trace(looping)

    def on_call(self, frame: FrameType, _event: str, _arg: object) -> Any:
        if self._finder.followed is not self._beside:
            self._beside = self._finder.followed
            # The traced loop may never reach another line, as when it calls a trainer.
            if not (self._followed and self._followed.repeat is self._beside):
                self._stop()
        return tracing(frame, self.on_event) if id(frame.f_code) in self._codes else None

    def on_event(self, frame: FrameType, event: str, _arg: object) -> None:
        try:
            if event == "line" and self._codes:
                self.on_line(frame)
            elif (
                event == "return"
                and self._followed
                and not frame.f_code.co_flags & inspect.CO_GENERATOR
            ):
                self._leave(self._followed)
        except Exception as error:
            self._stop()
            self._recorder.fail(error)

    def _watch_at(self, frame: FrameType) -> _Watch | None:
        loops = loops_around(frame.f_code.co_filename, frame.f_lineno)
        begun = (b for b in loops if b.body == frame.f_lineno and b.kind in (ast.For, ast.While))
        block = next(begun, None)
        now_ns = time.perf_counter_ns()
        return _Watch(block, frame.f_lasti, now_ns, self._finder.calls) if block else None

    def _turn(self, watch: _Watch, frame: FrameType) -> None:
        if watch is self._followed and watch.repeat:
            self._finder.turn(watch.repeat)
        else:
            had_calls, watch.calls = watch.calls != self._finder.calls, self._finder.calls
            watch.count += 1
            before_ns, watch.last_ns = watch.last_ns, time.perf_counter_ns()
            watch.shortest_ns = min(watch.shortest_ns, watch.last_ns - before_ns)
            # Those calls mark the turns at no cost. Inside a model, it is they that ended the loop.
            if had_calls and (self._finder.followed or self._is_in_model()):
                watch.began_ns, watch.count = time.perf_counter_ns(), 1
                if self._codes and not self._followed:
                    self._stop()
            if watch.is_refused or watch.count < (MANY_TURNS if had_calls else 3):
                return
            if not self._offer(watch, frame):
                return
        if self._followed and not lines.is_tracing():
            self._trace([frame])

    def _offer(self, watch: _Watch, frame: FrameType) -> bool:
        total_ns = time.perf_counter_ns() - watch.began_ns
        if total_ns < LEAST_NS or self._is_early() or (watch.count > 64 and watch.count % 32):
            return False
        if compiles(stack_of(frame)):  # Its turns only build a program.
            watch.began_ns, watch.count = time.perf_counter_ns(), 0
            return False
        if not watch.repeat:
            backend = self._recorder.running_backend()
            if not backend or not _uses_framework(frame, watch.block):
                watch.is_refused = True
                return False
            loop = Loop(stack_of(frame), watch.block)
            name = f"the loop at line {watch.block.first}"
            watch.repeat = Repeat(Callee(backend, id(watch), name, Kind.CALL), loop)
        repeat = watch.repeat
        repeat.count, repeat.total_ns = watch.count - 1, total_ns
        if self._is_nested(repeat.loop):  # The loop around it has the first claim.
            is_sizeable = watch.shortest_ns > TINY_TURN_NS and not self._follows_call(watch)
            if watch.count < MANY_TURNS or not (is_sizeable or total_ns > LONGEST_TURN_NS):
                return False
        self._codes, codes = {id(frame.f_code): frame.f_code}, self._codes
        if not self._finder.offer(repeat, self.on_line):
            self._codes = codes
            return False
        self._followed = watch
        return True

    def _follows_call(self, inner: _Watch) -> bool:
        """Whether the turn of a loop around it has called a model or a jitted function."""
        path = inner.repeat.loop.path if inner.repeat else ()
        around = [b for file, n, _ in path if self._user_files[file] for b in loops_around(file, n)]
        outer = (w for w in self._watches.values() if w and w is not inner and w.block in around)
        return any(watch.calls != self._finder.calls for watch in outer)

    def _is_nested(self, loop: Loop) -> bool:
        """In a loop of the user's, or of a library that the user called, as of ASE's dynamics."""
        callers = itertools.dropwhile(lambda line: not self._user_files[line[0]], loop.path[:-1])
        outer = loops_around(*loop.path[-1][:2])[0] != loop.block
        return outer or any(loops_around(file, line) for file, line, _ in callers)

    def _leave(self, watch: _Watch) -> None:
        if not (repeat := watch.repeat) or self._is_nested(repeat.loop):
            return
        self._stop()
        watch.began_ns, watch.count = time.perf_counter_ns(), 0
        if repeat.total_ns < SET_UP_NS and not lines.is_tracing():
            self._finder.leave_set_up()

    def _trace(self, looping: list[FrameType]) -> None:
        self._beside = self._finder.followed
        for frame in looping:
            self._codes[id(frame.f_code)] = frame.f_code
            tag(frame).trace = self.on_event
        if not sys.gettrace():
            sys.settrace(self.on_call)

    def _stop(self) -> None:
        self._followed, self._codes = None, {}
        if sys.gettrace() == self.on_call:
            sys.settrace(None)


def _may_hold_steps(frame: FrameType) -> bool:
    """A loop of plain Python does not, and would run several times as long if it were traced."""
    loops = loops_around(frame.f_code.co_filename, line_of(frame))
    return bool(loops) and _uses_framework(frame, loops[0])


def _uses_framework(frame: FrameType, block: Block) -> bool:
    """Whether the loop names a tensor or a framework, or something that holds or calls one."""
    code = frame.f_code
    text = " ".join(code_at(code.co_filename, n) for n in range(block.first, block.last + 1))
    known = frame.f_globals | variables_of(frame)
    words = set(re.findall(r"\w+", text))
    return _holds_framework((known[word] for word in words & known.keys()), depth=4)


def _holds_framework(values: Iterable[Any], depth: int) -> bool:
    """None of the program's code runs."""
    further: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is types.ModuleType:
            home = value.__name__
        elif kind is types.FunctionType:
            home = value.__module__ or ""
            further += [value.__globals__.get(name) for name in value.__code__.co_names]
        else:
            home = str(kind.__module__)
            further += gc.get_referents(value)[:MAX_REFERENTS]
        if home.partition(".")[0] in _FRAMEWORKS:
            return True
    return bool(depth and further) and _holds_framework(further[: MAX_REFERENTS**2], depth - 1)
