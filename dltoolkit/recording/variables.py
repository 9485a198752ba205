"""Find the variables of the running program that it will never read again."""

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import variables_of
from dltoolkit.store.notes import Variable

_REFLECTION = {"eval", "exec", "globals", "locals", "vars"}


def dead_variables(
    user_files: UserFiles, key: Callable[[Any], Any]
) -> Iterator[tuple[Any, Variable]]:
    """Those that alone refer to their value, each with `key(value)` unless that is None."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        code = frame.f_code
        is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
        # Other modules, or a notebook's later cells, may read what is global elsewhere.
        is_script = frame.f_globals.get("__name__") == "__main__" and (
            code.co_name == "<module>" and frame.f_globals.get("__file__") == code.co_filename
        )
        if not (user_files[code.co_filename] and (is_function or is_script)):
            continue
        lines = _last_stores(code, frame.f_lasti)
        values = variables_of(frame) if lines else {}
        for name in lines.keys() & values.keys():
            # The variable, the copy and the call have one reference each.
            if sys.getrefcount(values[name]) <= 3 and (found := key(values[name])):
                yield found, Variable(name, code.co_filename, lines[name], code.co_name)


def _last_stores(code: CodeType, offset: int) -> dict[str, int]:
    """The line that last set each name that nothing from `offset` on, or in a loop, mentions."""
    instructions = list(dis.get_instructions(code))
    for jump in instructions[::-1]:
        if jump.opcode in dis.hasjrel and jump.argval <= offset <= jump.offset:
            offset = jump.argval
    lines: dict[str, int] = {}
    live = {*code.co_cellvars, *code.co_freevars}
    if not code.co_flags & inspect.CO_OPTIMIZED:
        live |= _inner_names(code)
    for instruction in instructions:
        if not any(part in instruction.opname for part in ("_FAST", "_NAME", "_GLOBAL")):
            continue
        names = instruction.argval  # Python 3.13 joins two instructions in one.
        names = names if isinstance(names, tuple) else (names,)
        if _REFLECTION.intersection(names):
            return {}
        if instruction.offset >= offset:
            live.update(names)
        elif instruction.opname.startswith("STORE") and instruction.positions:
            stored = names[: instruction.opname.count("STORE")]
            lines |= dict.fromkeys(stored, instruction.positions.lineno or code.co_firstlineno)
    return {name: line for name, line in lines.items() if name not in live}


def _inner_names(code: CodeType) -> set[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return {name for part in inner for name in (*part.co_names, *_inner_names(part))}
