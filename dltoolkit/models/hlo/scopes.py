"""XLA's `op_name`, such as `jit(update)/transpose(jvp(encoder))/dense/dot_general`."""

import re
from functools import lru_cache

_TRANSFORMED = re.compile(r"(\w+)\((.*)\)")
_CALLS = ("jit", "pjit", "pmap", "xla_call")
# What JAX adds for control flow and for einsum.
_STRUCTURE = re.compile(
    r"while|body|cond|scan|body_pred|branch_\d+_fun|closed_call|checkpoint|remat\d?"
    r"|rematted_computation|shard_map|custom_[jv][vj]p_call\w*|.*->.*|"
)


def phase(op_name: str) -> str | None:
    """Reverse mode is the transpose of a linearization. An argument's `op_name` is its name."""
    if "transpose(" in op_name:
        return "backward"
    return "forward" if "/" in op_name else None


@lru_cache(maxsize=4096)
def module(op_name: str) -> str | None:
    """The named scopes, which Flax and Haiku fill with module names, joined by dots."""
    return ".".join(_scopes(_split(op_name.partition(";")[0][:2000])[:-1])) or None


def _scopes(parts: list[str]) -> list[str]:
    found: list[str] = []
    pending = parts[::-1]
    while pending:
        part = pending.pop()
        if match := _TRANSFORMED.fullmatch(part):
            pending += [] if match[1] in _CALLS else _split(match[2])[::-1]
        elif not _STRUCTURE.fullmatch(part):
            found.append(part)
    return found


def _split(path: str) -> list[str]:
    """At the slashes outside parentheses."""
    parts, depth = [""], 0
    for character in path:
        depth += (character == "(") - (character == ")")
        if character == "/" and depth <= 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts
