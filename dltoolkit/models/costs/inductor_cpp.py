"""Inductor's C++ kernels. The profiler gives them no shapes, but the generated code has these."""

import contextlib
import math
import re

from dltoolkit.models.costs.base import ITEM_BYTES, Cost
from dltoolkit.models.costs.call import dtype_of
from dltoolkit.models.costs.inductor import arithmetic_in

Shape = tuple[int, ...]

_DEFINITION = re.compile(r"^(cpp_fused\w*) = async_compile\.\w+\(.*?'''(.*?)'''", re.M | re.S)
_POINTER = re.compile(r"(?<![\w:])([\w:]+)\* (?:__restrict__ )?(in|out|in_out)_ptr\d+[,)]")
_LOOP = re.compile(r"for\(\w+ x(\d{1,2})=[^;]*; x\d+<static_cast<\w+>\((\w+?)L*\)")
_SIZED = re.compile(
    r" +(?:(\w+) = (?:empty_strided\w*\(|reinterpret_tensor\(\w+, )|assert_size_stride\((\w+), )"
    r"\(([^)]*)\)"
)
_RENAMED = re.compile(r" +(\w+) = (\w+);")
_CALL = re.compile(r" +(cpp_fused\w*)\((.*)\)$")
_ARGUMENT = re.compile(r"reinterpret_tensor\(\w+, \(([^)]*)\), \([^)]*\), [^)]*\)|(\w+)")


def kernel_costs(code: str) -> dict[str, tuple[Cost, list[Shape]]]:
    """Each kernel of a graph whose sizes are fixed, with the shapes of its arguments."""
    sources = dict(_DEFINITION.findall(code))
    shapes: dict[str, str | None] = {}
    found = {}
    for line in code.splitlines():
        if match := _SIZED.match(line):
            shapes[match[1] or match[2]] = match[3]
        elif match := _RENAMED.match(line):
            shapes[match[1]] = shapes.get(match[2])
        elif match := _CALL.match(line):
            sizes = [
                shapes.get(name) if name else view for view, name in _ARGUMENT.findall(match[2])
            ]
            with contextlib.suppress(KeyError, ValueError):  # A size is a symbol, or unstated.
                arguments = [_shape(text) for text in sizes]
                found[match[1]] = _cost(match[1], sources[match[1]], arguments), arguments
    return found


def _shape(text: str | None) -> Shape:
    if text is None:
        raise ValueError
    return tuple(int(size) for size in text.split(",") if size.strip())


def _cost(name: str, source: str, shapes: list[Shape]) -> Cost:
    """As for Triton, no more of an argument is touched than the largest loop has turns."""
    if "micro_gemm" in source:  # A template for a product.
        raise ValueError
    nest: list[int] = []
    turns = 1
    for depth, bound in _LOOP.findall(source):
        nest[int(depth) :] = [int(bound)]
        turns = max(turns, math.prod(nest))
    moved: dict[str, int] = {}
    for (kind, role), shape in zip(_POINTER.findall(source), shapes, strict=True):
        dtype = dtype_of(kind.replace("at::", "c10::")) or kind.removesuffix("_t")
        size = min(math.prod(shape), turns) * ITEM_BYTES[dtype] * (2 if role == "in_out" else 1)
        moved[dtype] = moved.get(dtype, 0) + size
    main = max(moved, key=lambda dtype: ("float" in dtype, moved[dtype]))
    return Cost(arithmetic_in(name) * turns, sum(moved.values()), main)
