"""Tell from a stack which part of the job the program was in."""

import ast
import functools
import os
import re
from typing import NamedTuple

from dltoolkit.recording.account.activities import LOADER_FILE, SAVING, VALIDATION_FILE, describe
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import HOME, Stack
from dltoolkit.recording.syntax import (
    SCORING,
    VALIDATION,
    Loop,
    blocks_around,
    code_at,
    loops_around,
)
from dltoolkit.store.clock import Line, Part

_CHECKPOINT = re.compile(r"(?i)save(?!fig|_for_backward)|dump\b|checkpoint|ckpt|snapshot")
_NOT_SAVING = re.compile(r"matplotlib|/torch/(autograd/|optim/(?!optimizer))")
_CALLED = re.compile(r"[\w.]+(?=\()")
_SHUFFLE = re.compile(r"(?i)shuffle|permutation|randperm|set_epoch")
# A library has a `validate_args` or an `eval_frame` everywhere, so only these names count in one.
_LIBRARY_PARTS: dict[str, Part] = {
    **dict.fromkeys(("evaluate", "_evaluate", "evaluation_loop", "_evaluation_step"), "validation"),
    **dict.fromkeys(SAVING, "checkpoint"),
}
_LOADER_RESTARTS = ("__iter__", "_shutdown_workers")
_OPTIMIZER = os.path.join("torch", "optim", "")
_JITTED_CALL = os.path.join(HOME, "xla", "calls.py")


class Label(NamedTuple):
    part: Part  # What it is if the step takes longer for it; `steps` if it can be nothing else.
    line: Line | None
    in_loop: bool = False
    recurs: bool = False  # It is in that loop, or in one around it.
    loads: bool = False  # It fetches the loop's next item.
    statement: tuple[str, int] | None = None  # The one that leaves the way to the step.
    trains: bool = False  # It is inside an optimizer's step.
    prepares: bool = False  # See `Stretch`.


RECORDING = Label("other", None)  # The recorder's own work.


class Labeller:
    def __init__(self, loop: Loop | None, user_files: UserFiles) -> None:
        self.label = functools.lru_cache(maxsize=2048)(self._label)
        self._loop = loop
        self._user_files = user_files
        # Reading the source holds up the program, so it is done now, while nothing is timed.
        path = loop.path if loop else ()
        # A loop above the user's code, such as a notebook's or a launcher's, runs it only once.
        first = next((n for n, line in enumerate(path) if user_files[line[0]]), 0)
        self._in_loop = [  # Each file is read here, so that the sampler's thread parses none.
            bool(loops_around(*line[:2])) and n >= first for n, line in enumerate(path)
        ]
        self._holders = {line[::2] for line in path}
        self.has_epochs = any(self._in_loop[:-1]) or bool(path and loops_around(*path[-1][:2])[1:])

    def _label(self, stack: Stack) -> Label:
        model = next((n for n, line in enumerate(stack) if self._is_model(line)), len(stack))
        above = stack[:model]
        line = users_line(above, self._user_files)
        if not self._loop:
            return Label("start-up" if _imports(stack) else "other", line)

        path, block = self._loop.path, self._loop.block
        shared = (n for n, (ours, its) in enumerate(zip(path, stack, strict=False)) if ours != its)
        depth = min(next(shared, len(path) - 1), len(stack) - 1)
        if depth < 0 or stack[depth][::2] != path[depth][::2]:
            return Label("other", line)
        file, number, _ = stack[depth]
        step_number = path[depth][1]
        in_loop = depth == len(path) - 1 and (number in block if block else True)
        around = any(number in loop for loop in loops_around(file, step_number))
        recurs = in_loop or around or any(self._in_loop[:depth])
        apart = [b for b in blocks_around(file, number) if step_number not in b]
        statement = file, apart[0].first if apart else number
        headers = [code_at(file, b.first) for b in apart] if self._user_files[file] else []
        is_optional = not in_loop or any(b.kind is ast.If for b in apart if headers)

        below = above[depth:]
        in_header = bool(in_loop and block and block.body and number < block.body)
        loads = in_loop and (in_header or any(map(is_loader, below)))
        # What runs a model before an epoch's steps mostly makes their data.
        precedes, calls_model = not in_loop and recurs and number < step_number, model < len(stack)
        names = SCORING if precedes else VALIDATION
        part = self._named(below[in_header:], headers, calls_model, names)
        if not part and is_optional and calls_model and not precedes:
            part = "validation"
        if not part and self._starts_epoch(below) and (in_loop or (recurs and not apart)):
            part = "epoch-start"
        if not part and precedes:
            part = "epoch-start"
        part = part or ("other" if is_optional else "steps")
        trains = any(_OPTIMIZER in file and function == "step" for file, _, function in below)
        return Label(part, line, in_loop, recurs, loads and part != "validation", statement, trains)

    def _is_model(self, line: Line) -> bool:
        """A program may call `forward` itself, or have its loop of steps in one."""
        return _calls_model(line) or (line[2] == "forward" and line[::2] not in self._holders)

    def _named(
        self, lines: Stack, headers: list[str], calls_model: bool, names: re.Pattern[str]
    ) -> Part | None:
        """Saving comes first, as a checkpoint is often written from the validation's function."""
        found: set[Part | None] = set()
        last = users_line(lines, self._user_files)
        for place, (file, number, function) in enumerate(lines):
            if not self._user_files[file]:
                function = "" if file.startswith(HOME) else function
                is_lightning = file.endswith(VALIDATION_FILE)
                found.add("validation" if is_lightning else _LIBRARY_PARTS.get(function))
                continue
            # The first function also holds the steps, so its name says nothing.
            name, code = function * bool(place), code_at(file, number)
            # What a line passes on to the user's functions may be a flag such as `use_checkpoint`.
            doing = code if lines[place] == last else " ".join(_CALLED.findall(code))
            found.add("checkpoint" if _CHECKPOINT.search(f"{name} {doing}") else None)
            found.add("validation" if names.search(f"{name} {code}") else None)
        is_other = any(_NOT_SAVING.search(file) for file, _, _ in lines)
        if "checkpoint" in found and not (calls_model or is_other):
            return "checkpoint"
        return "validation" if "validation" in found or any(map(names.search, headers)) else None

    def _starts_epoch(self, lines: Stack) -> bool:
        return any(
            _SHUFFLE.search(code_at(file, number))
            if self._user_files[file]
            else file.endswith(LOADER_FILE) and function in _LOADER_RESTARTS
            for file, number, function in lines
        )


def preparing(stack: Stack, user_files: UserFiles) -> Line | None:
    """Where set-up computes: its outermost loop, or a call of NumPy and its like.

    None if it does something else, such as importing or starting a device.
    """
    lines, activity, *_ = describe(() if _imports(stack) else stack, user_files)
    for file, number, function in lines:
        if loops := loops_around(file, number):
            return file, loops[0].first, function
    return lines[-1] if activity == "numpy" else None


def _imports(stack: Stack) -> bool:
    return any(file.startswith("<frozen importlib") for file, _, _ in stack)


def down_to_model(stack: Stack) -> Stack:
    """What runs inside a model changes no label."""
    return stack[: next((n + 1 for n, line in enumerate(stack) if _calls_model(line)), None)]


def users_line(stack: Stack, user_files: UserFiles) -> Line | None:
    """The innermost that is the user's."""
    return next((line for line in reversed(stack) if user_files[line[0]]), None)


def is_loader(line: Line) -> bool:
    return line[0].endswith(LOADER_FILE)


def _calls_model(line: Line) -> bool:
    return line[2] == "_call_impl" or line[0] == _JITTED_CALL
