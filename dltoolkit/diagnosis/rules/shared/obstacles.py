"""What the arguments that a recording saw say against tracing a function."""

from collections.abc import Iterable

from dltoolkit.diagnosis.account import Chain, Lines, name_of
from dltoolkit.store.account import Call, Obstacle

_WARNINGS = {
    "object": " {} holds more than arrays and numbers, which jit refuses. Bind it first, with "
    "functools.partial, or pass only its arrays.",
    "number": " {} is or holds a Python number that 32 bits would spoil. Do the arithmetic on it "
    "outside, or compute in 64 bits.",
}


def of_function(lines: Lines, chain: Chain) -> list[tuple[str, Obstacle]]:
    """In the call of the function that has the chain's last line."""
    own = (c for c in lines.calls_at(chain[:-1]) if c.name.rpartition(".")[2] == chain[-1][2])
    return [each for call in own for each in call.obstacles]


def of_changing(call: Call) -> list[tuple[str, Obstacle]]:
    """Among the arguments whose value changes from step to step."""
    changing = {text for text, how in call.changing if how == "value"}
    return [each for each in call.obstacles if each[0] in changing]


def warning(found: Iterable[tuple[str, Obstacle]]) -> str:
    """A sentence for each kind, to follow a fix."""
    names = {kind: name_of(text) for text, kind in reversed(list(found))}
    return "".join(
        _WARNINGS[kind].format(f"`{name}`" if name else "An argument")
        for kind, name in sorted(names.items())
    )
