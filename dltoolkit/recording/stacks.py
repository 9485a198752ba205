"""Python's stack: as plain values, and with marks that tell one call of a function from another."""

import ctypes
import dis
import inspect
import itertools
import os
import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from dltoolkit.common.places import unresumed
from dltoolkit.recording import rewritten
from dltoolkit.store.clock import Line

Stack = tuple[Line, ...]  # The outermost first.
Position = tuple[CodeType, int | None, int]  # A frame's code, line and offset.

HOME = os.path.dirname(__file__)


class Tag:
    """Stands for one call of a function, and lives in its frame in place of a trace function.

    To keep the frame itself would keep its variables, and so its tensors, after the call.
    """

    __slots__ = ("trace",)

    def __init__(self, trace: Any) -> None:
        self.trace = trace

    def __call__(self, frame: FrameType, event: str, arg: object) -> None:
        if self.trace:
            self.trace = self.trace(frame, event, arg) or self.trace


def tag(frame: FrameType) -> Tag:
    if type(found := frame.f_trace) is not Tag:
        found = frame.f_trace = Tag(found)
    return found


def tracing(frame: FrameType, trace: Any) -> Any:
    """What a trace function returns to follow this frame. A resumed generator keeps its tag."""
    if type(found := frame.f_trace) is not Tag:
        return trace
    found.trace = trace
    return found


def frames(frame: FrameType | None) -> list[FrameType]:
    """That frame and its callers, the outermost first."""
    found = []
    while frame:
        found.append(frame)
        frame = frame.f_back
    return found[::-1]


def variables_of(frame: FrameType) -> dict[str, Any]:
    """A copy of the frame's variables, which leaves nothing behind that would keep their values."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        # To ask for its locals makes Python 3.12 overwrite the variable of a comprehension in it.
        return dict(frame.f_globals)
    found = dict(frame.f_locals)
    if sys.version_info < (3, 13):
        # Python keeps a snapshot in the frame. After a trace function it would write that back,
        # emptied or not, unless it has done so already.
        snapshot = frame.f_locals
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
        if sys.getrefcount(snapshot) <= 3:  # The program does not hold it, from `locals()`.
            for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars):
                snapshot.pop(name, None)
    return found


def stack_of(frame: FrameType | None) -> Stack:
    return stack_at((each.f_code, each.f_lineno, each.f_lasti) for each in frames(frame))


def stack_at(positions: Iterable[Position]) -> Stack:
    """Without the frames that run what torch.compile wrote, which is their caller's work."""
    found = []
    for code, line, offset in positions:
        if rewritten.is_rewritten(code):
            if not (line := rewritten.own_lines(code).get(offset)):
                continue
        elif not line:
            line = _line_before(code, offset)
        found.append((code.co_filename, line, unresumed(code.co_name)))
    return tuple(found)


def line_of(frame: FrameType) -> int:
    return frame.f_lineno or _line_before(frame.f_code, frame.f_lasti)


def _line_before(code: CodeType, offset: int) -> int:
    """A loop's jump back may have no line, and a sampler or a signal gets its turn just there."""
    return [0, *(n for start, _, n in code.co_lines() if n and start <= offset)][-1]


def call_end(code: CodeType, offset: int) -> tuple[int, int]:
    """The line and column at which the text of the call at this instruction ends, or zeros."""
    positions = itertools.islice(code.co_positions(), offset // 2, None)
    _, line, _, column = next(positions, (None,) * 4)
    return line or 0, column or 0


def is_call(code: CodeType, offset: int) -> bool:
    """A loop, a `with` or an operator calls Python too, and its text may end as a call's does."""
    names = (dis.opname[number] for number in code.co_code[offset::-2])
    return "CALL" in next(name for name in names if name != "CACHE")
