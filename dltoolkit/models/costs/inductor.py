"""Inductor's Triton kernels, from their arguments and the operators in their names."""

import math
import re

from dltoolkit.models.costs.base import Cost
from dltoolkit.models.costs.call import Call
from dltoolkit.models.costs.streaming import ELEMENTWISE, NORMALIZATIONS, REDUCTIONS

KERNEL = re.compile(r"triton_|(graph_\d+_)?cpp_fused")

_ARITHMETIC = {*ELEMENTWISE, *REDUCTIONS} | {name.rpartition("_")[2] for name in NORMALIZATIONS}


def arithmetic_in(name: str) -> int:
    """How many of the operators in a kernel's name compute something."""
    return len(_ARITHMETIC.intersection(name.split("_")) - {"backward", "data"})


def kernel(call: Call) -> Cost:
    """Both counts are floors: a name lists an operator once, and no argument counts twice."""
    tensors = call.tensors()
    largest = max(tensors, key=lambda tensor: ("float" in tensor.dtype, tensor.size))
    if not re.match(r"triton_(poi|red|per)_", call.name):  # A template or the user's own.
        return Cost(None, None, largest.dtype)
    # The last arguments are the sizes of the loops. No more of a tensor than that is touched.
    loops = 1 if call.name.startswith("triton_poi") else 2
    sizes = [call.value(place, None) for place in range(len(tensors), len(call.dims))]
    known = len(sizes) == loops and all(isinstance(size, int) for size in sizes)
    turns = math.prod(sizes) if known else largest.size
    moved = sum(min(tensor.stored, turns) * tensor.item for tensor in tensors)
    return Cost(arithmetic_in(call.name) * turns, moved, largest.dtype)
