"""Mark the running line of the user's code, and the running module, in a trace.

Python's own trace function does this. Unlike a `TorchFunctionMode` or module hooks it leaves the
program as it is (no fused path is lost, nothing is recompiled), and it also sees the lines that
call no operator, such as a slow read in a dataset.
"""

import inspect
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Protocol

from dltoolkit.common.places import unresumed
from dltoolkit.recording import rewritten
from dltoolkit.recording.account.tree import CallTree, Node
from dltoolkit.recording.sources import Place, UserFiles
from dltoolkit.recording.stacks import Tag, frames, tag, tracing
from dltoolkit.store.clock import Line

# Past this, a function's lines are not told apart, and its later calls count as their caller's.
MAX_MARKS_PER_FUNCTION = 20_000

OnFrame = Callable[[FrameType], None]
Marker = Callable[[str], AbstractContextManager[Any]]

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_suspended: dict[int, Any] = {}  # Trace functions, by thread.


class Modules(Protocol):
    call: CodeType  # Runs whenever a module is called, with the module as `self`.

    def path(self, module: Any) -> str: ...

    def origins(self) -> dict[str, Line]:
        """The user's line that built each module that has been given a path."""


@dataclass(slots=True)
class _Level:
    """A frame that is running, and its marker."""

    frame: FrameType
    name: str = ""
    line: int = 0
    open: list[AbstractContextManager[Any]] = field(default_factory=list)
    caller: Node | None = None  # The user's line that led here.
    node: Node | None = None  # The running one; in a module's frame that is still the caller.
    offset: int = -1  # Of the instruction at which the line began.
    function: str = ""
    is_compiled: bool = False  # Its variables are torch.compile's, and so are some of its lines.


class LineTracer:
    def __init__(self, user_files: UserFiles, on_line: OnFrame | None = None) -> None:
        self.seen: dict[Place, CodeType] = {}
        self.count = 0
        self.after_line: Callable[[str, int, str], None] | None = None  # File, line, function.
        self.on_entry: OnFrame | None = None  # Of any function, the user's or not.
        self.tree: CallTree | None = None  # Counts lines, turns and calls.
        self.leaving_line: list[Callable[[FrameType, int], None]] = []
        self.on_return: Callable[[FrameType, object], None] | None = None  # Of the user's.
        self._user_files = user_files
        self._on_line = on_line
        self._marker: Marker | None = None
        self._modules: Modules | None = None
        self._module_call: CodeType | None = None
        self._levels: list[_Level] = []
        self._marks: Counter[Place] = Counter()
        self._previous: Any = None
        self._displaced: list[tuple[Tag, Any]] = []
        self._running = False

    def name_modules(self, modules: Modules | None) -> None:
        self._modules, self._module_call = modules, modules.call if modules else None

    def start(self) -> None:
        # Its own frame would form a cycle, which keeps the callers' tensors after they return.
        callers = frames(sys._getframe(1))
        self._previous = sys.gettrace()
        for frame in callers:
            displaced = frame.f_trace.trace if type(frame.f_trace) is Tag else frame.f_trace
            if self.on_call(frame, "call", None):
                self._displaced.append((mark := tag(frame), displaced))
                mark.trace = self.on_event
                if frame.f_code is not self._module_call and not self._levels[-1].is_compiled:
                    self._move(self._levels[-1])
        self._running = True
        sys.settrace(self.on_call)

    def stop(self) -> bool:
        """False if something else took the trace function, so that the markers are wrong."""
        if not self._running:
            return True
        self._running = False
        is_paused = _suspended.get(thread := threading.get_ident()) == self.on_call
        if intact := is_paused or sys.gettrace() == self.on_call:
            if is_paused:  # As while torch.compile works, after which it must not come back.
                _suspended[thread] = self._previous
            else:
                sys.settrace(self._previous)
            for level in self._levels:
                tag(level.frame).trace = None
            for mark, local in self._displaced:
                mark.trace = local
        self.mark_with(None)
        self._levels.clear()
        self._displaced.clear()
        return intact

    def mark_with(self, marker: Marker | None) -> None:
        """Mark the running lines anew, or with None end all markers.

        A step that begins in the middle of a line lies outside that line's marker. The earlier
        marker stays open too, to hold any region that began before the step.
        """
        self._marker = marker
        for level in self._levels:
            self._open(level)
        for level in () if marker else reversed(self._levels):
            self._close(level)

    def on_call(self, frame: FrameType, _event: str, _arg: object) -> Any:
        code = frame.f_code
        if self.on_entry:
            self.on_entry(frame)
        if self._levels and self._levels[-1].is_compiled and rewritten.resumes(code):
            self._leave_line(self._levels[-1])  # The function goes on in the new frame.
        caller = self._levels[-1].node if self._levels else None
        # A call that was running at the start is left out: the last step ends inside its like.
        if self.tree and caller and self._levels[-1].line and self._running:
            self.tree.call(caller, self._levels[-1].frame, frame)
        if self._user_files[code.co_filename]:
            if self._marks[code.co_filename, code.co_firstlineno] > MAX_MARKS_PER_FUNCTION:
                return None
            level = _Level(frame, caller=caller, node=caller, offset=frame.f_lasti)
            level.function = unresumed(code.co_name)
            level.is_compiled = rewritten.resumes(code) or rewritten.is_rewritten(code)
            self._levels.append(level)
            if code.co_flags & _RESUMABLE:  # It goes on in the middle of a line.
                self._move(level)
        elif code is self._module_call and self._modules:
            frame.f_trace_lines = False
            path = self._modules.path(frame.f_locals["self"])
            self._levels.append(_Level(frame, f"dltoolkit.module {path}", node=caller))
            self._open(self._levels[-1])
        else:
            return None
        return tracing(frame, self.on_event)

    def on_event(self, frame: FrameType, event: str, value: object) -> Any:
        if not self._levels or (level := self._levels[-1]).frame is not frame:
            return None
        if self.after_line and level.line:
            self.after_line(frame.f_code.co_filename, level.line, level.function)
        has_variables = level.line and not level.is_compiled
        for listener in self.leaving_line if has_variables else ():
            listener(frame, level.line)
        if event == "return":
            if self.on_return and has_variables:
                self.on_return(frame, value)
            self._close(self._levels.pop())
        elif event == "line" and level.is_compiled and not _is_users(frame):
            self._leave_line(level)
        elif event == "line":
            self.count += 1
            if frame.f_lineno != level.line:
                self._move(level)
            if level.node:
                # The line of a graph break is begun in one frame and ended in the next.
                level.node.runs += not (level.is_compiled and _ends_line(frame))
                level.node.turns += frame.f_lasti <= level.offset
                level.offset = frame.f_lasti
            if self._on_line and not level.is_compiled:
                self._on_line(frame)
        return None  # The frame keeps its trace function.

    def _move(self, level: _Level) -> None:
        self._close(level)
        code = level.frame.f_code
        file, kind = code.co_filename, "line"
        level.line = line = level.frame.f_lineno or code.co_firstlineno
        self._marks[file, code.co_firstlineno] += 1
        if self._marks[file, code.co_firstlineno] > MAX_MARKS_PER_FUNCTION:
            kind, line = "function", code.co_firstlineno
            level.frame.f_trace_lines = self._on_line is not None
        level.name = f"dltoolkit.{kind} {file}({line}): {level.function}"
        self.seen[file, line] = code
        if self.tree:
            level.node = self.tree.node(level.caller, (file, line, level.function))
        self._open(level)

    def _leave_line(self, level: _Level) -> None:
        self._close(level)
        level.name, level.line, level.node = "", 0, level.caller

    def _open(self, level: _Level) -> None:
        if self._marker and level.name:
            level.open.append(self._marker(level.name))
            level.open[-1].__enter__()

    def _close(self, level: _Level) -> None:
        while level.open:
            level.open.pop().__exit__(None, None, None)


def is_tracing() -> bool:
    return isinstance(getattr(sys.gettrace(), "__self__", None), LineTracer)


def suspend(*_: object) -> None:
    """Pause this thread's tracer, if it has one, around code that is not the user's."""
    if type(getattr(sys.gettrace(), "__self__", None)).__module__.startswith(__package__):
        _suspended[threading.get_ident()] = sys.gettrace()
        sys.settrace(None)


def resume(*_: object) -> None:
    if on_call := _suspended.pop(threading.get_ident(), None):
        sys.settrace(on_call)


def _is_users(frame: FrameType) -> bool:
    """Whether its line has an instruction that the user wrote."""
    return frame.f_lineno in rewritten.own_lines(frame.f_code).values()


def _ends_line(frame: FrameType) -> bool:
    return frame.f_lineno == frame.f_code.co_firstlineno and rewritten.resumes(frame.f_code)
