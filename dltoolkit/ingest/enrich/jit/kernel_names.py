"""The operators in the name of an Inductor kernel, such as `triton_poi_fused_add_native_dropout_3`.

They are sorted and joined by underscores, which they also contain. `operator_names.txt` lists the
operators of several words that Inductor lowers or decomposes.
"""

import re
from functools import cache
from pathlib import Path

GENERATED = r"^triton_|^(graph_\d+_)?cpp_fused"
MAX_WORDS = 12  # In one operator.
MAX_NAME = 2000

_NAME = re.compile(r"(?:triton_[a-z]+|cpp)_fused_(\w+)_\d+")
_OPERATOR = re.compile(r"_*[A-Za-z](\w*[A-Za-z0-9])?_?")
_DIRECTION = re.compile(r"_(backward|forward)$")


def is_generated(name: str) -> bool:
    return bool(re.search(GENERATED, name))


def as_in_code(name: str) -> str:
    """An event's name without what the profiler or the driver adds to the kernel's."""
    return re.sub(r"^graph_\d+_(?=cpp_)|\.kd$", "", name)


def operators(kernel: str) -> tuple[str, ...]:
    """None if the name does not hold them."""
    match = _NAME.fullmatch(as_in_code(kernel))
    if not match or len(kernel) > MAX_NAME:
        return ()
    words = match[1].split("_")
    # For each number of words used up: the cheapest reading that ends in each operator.
    readings: list[dict[str, tuple[int, tuple[str, ...]]]] = [{"": (0, ())}]
    for end in range(1, len(words) + 1):
        readings.append({})
        for start in range(max(end - MAX_WORDS, 0), end):
            op = "_".join(words[start:end])
            before = [reading for last, reading in readings[start].items() if last < op]
            if before and _OPERATOR.fullmatch(op):
                cost, ops = min(before)
                readings[end][op] = cost + _cost(op), (*ops, op)
    return min(readings[-1].values(), default=(0, ()))[1]


def _cost(op: str) -> int:
    """Few operators are likelier than many, and known ones than unknown."""
    stem = _DIRECTION.sub("", op.removesuffix("_"))
    if stem in ("backward", "forward"):
        return 100
    return 1 if stem in _known() else 1 + 10 * stem.lstrip("_").count("_")


@cache
def _known() -> frozenset[str]:
    return frozenset(Path(__file__).with_name("operator_names.txt").read_text().split())
