"""The loops and other statements around a line, read from its source file."""

import ast
import functools
import itertools
import linecache
import re
import warnings
from dataclasses import dataclass

from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import Stack
from dltoolkit.store.clock import Line

SCORING = re.compile(r"(?i)valid|eval|(?<![a-z])(val|test)(?![a-z])")
VALIDATION = re.compile(f"{SCORING.pattern}|no_grad|inference_mode")

_TRAINS = re.compile(r"(.*\.)?(\w+_)?(train(ing|_\w+)?|fit|backward)|(.*\.)?(optim|optax)\.\w+")
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_KEPT = (*_LOOPS, *_SCOPES, ast.If, ast.With)


@dataclass(frozen=True)
class Block:
    """A statement that holds others, or a comprehension."""

    kind: type[ast.AST]
    first: int
    body: int | None  # The line after its header; None if there is none.
    last: int

    def __contains__(self, line: int) -> bool:
        return self.first <= line <= self.last


@dataclass(frozen=True)
class Loop:
    """The loop whose turns are steps."""

    path: Stack  # Down to the frame that runs it, at the line that makes a step.
    block: Block | None  # None if the source does not show it, as when C code does the looping.

    @classmethod
    def at(cls, path: Stack, outward: int = 0) -> "Loop":
        """The innermost around the path's last line, or one so many further out."""
        loops = loops_around(*path[-1][:2])
        return cls(path, loops[max(len(loops) - 1 - outward, 0)] if loops else None)

    @classmethod
    def above(cls, stack: Stack) -> "Loop":
        """The innermost on the stack."""
        depths = (n for n in range(len(stack), 0, -1) if loops_around(*stack[n - 1][:2]))
        return cls.at(stack[: next(depths, len(stack))])

    def holds(self, other: "Loop") -> bool:
        """Whether the other one runs inside this one's turns."""
        depth = len(self.path) - 1
        if other.path[:depth] != self.path[:depth] or len(other.path) <= depth:
            return False
        file, line, function = other.path[depth]
        if (file, function) != self.path[-1][::2] or not self.block or line not in self.block:
            return False
        return len(other.path) > len(self.path) or other.block != self.block

    def is_left(self, stack: Stack, user_files: UserFiles) -> bool:
        """Whether the program is now outside it and the loops around it, a launcher's aside."""
        path = itertools.dropwhile(lambda line: not user_files[line[0]], self.path)
        around = ((file, block) for file, line, _ in path for block in loops_around(file, line))
        is_inside = any(file == its and n in b for its, b in around for file, n, _ in stack)
        return bool(self.block) and not is_inside

    def later_training(self, user_files: UserFiles) -> Line | None:
        """A call with such a name, in what its function and that one's callers do after it."""
        for file, line, function in reversed(self.path):
            loops = loops_around(file, line)
            after = loops[0].last if loops else line
            for call in _own_calls(file, line) if user_files[file] else ():
                if call.lineno > after and _TRAINS.fullmatch(ast.unparse(call.func)):
                    return file, call.lineno, function
        return None

    @property
    def makes_list(self) -> bool:
        """Whether it is a list comprehension."""
        return bool(self.block and self.block.kind is ast.ListComp)

    @property
    def header(self) -> Line:
        file, line, function = self.path[-1]
        return file, self.block.first if self.block else line, function


def loops_around(file: str, line: int) -> list[Block]:
    return [block for block in blocks_around(file, line) if block.kind in _LOOPS]


@functools.lru_cache(maxsize=1 << 14)
def blocks_around(file: str, line: int) -> tuple[Block, ...]:
    """Those of the line's own function, the outermost first."""
    around = [block for block in _blocks(file) if line in block]
    scopes = (n + 1 for n, block in enumerate(around) if block.kind in _SCOPES and block.body)
    return tuple(around[max(scopes, default=0) :])


def _own_calls(file: str, line: int) -> list[ast.Call]:
    """Those of the line's function, in the order of their lines."""

    def scope(at: int) -> list[Block]:
        return [b for b in _blocks(file) if b.kind in _SCOPES and b.body and at in b]

    calls = (node for node in ast.walk(tree_of(file)) if isinstance(node, ast.Call))
    own = scope(line)
    return sorted((c for c in calls if scope(c.lineno) == own), key=lambda call: call.lineno)


def code_at(file: str, line: int) -> str:
    """The text of a line, without its comment."""
    return linecache.getline(file, line).partition("#")[0]


@functools.lru_cache(maxsize=256)
def tree_of(file: str) -> ast.Module:
    """Empty if it cannot be parsed. Only the program's own thread may be the first to ask.

    Before Python 3.11.8, a parse makes one that runs in another thread raise SystemError.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has shown them already.
            return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


@functools.lru_cache(maxsize=256)
def _blocks(file: str) -> list[Block]:
    blocks = []
    for node in ast.walk(tree_of(file)):
        if isinstance(node, _KEPT):
            inner = getattr(node, "body", None)
            body = inner[0].lineno if isinstance(inner, list) else node.lineno
            last = node.end_lineno or node.lineno
            blocks.append(
                Block(type(node), node.lineno, body if body > node.lineno else None, last)
            )
    return blocks
