"""Which of PyTorch's top-level operators only stream through their tensors."""

import re
from functools import cache

from dltoolkit.models.costs import op_class

CONVERSIONS = frozenset(
    f"aten::{name}"
    for name in ("to", "_to_copy", "type_as", "contiguous", "clone", "reshape", "flatten")
)

# These only call operators that have a class.
_POINTWISE = re.compile(
    r"aten::(to|_to_copy|type_as|clone|square|clip|relu6|selu|prelu|log_sigmoid|dropout|float_power"
    r"|true_divide|divide|multiply|subtract|negative|absolute|arc\w+|isinf|isfinite|__(i?and|i?or)__"
    r"|zeros_like|ones_like|full_like)_?"
)
_NOT_STREAMING = re.compile("upsample|pool|cum")
_FUNCTIONS = re.compile(
    r"exp|log(?!ical)|sin|cos|tan|erf|gamma|pow|sqrt|sigmoid(?!_back)|elu(?<!relu)|silu|mish|softplus"
    r"|dropout|bernoulli|normal|uniform|random|remainder|fmod|floor_divide|hypot|angle"
)


@cache
def is_pointwise(name: str) -> bool:
    if _NOT_STREAMING.search(name):
        return False
    return op_class(name) == "elementwise" or bool(_POINTWISE.fullmatch(name))


@cache
def is_reduction(name: str) -> bool:
    return op_class(name) == "reduction" and not _NOT_STREAMING.search(name)


def computes_much(name: str, exponent: float | None) -> bool:
    """Whether its arithmetic, once compiled, can take longer than its memory traffic."""
    if exponent is not None and exponent.is_integer():
        return False  # A compiler multiplies instead.
    return bool(_FUNCTIONS.search(name)) and name != "aten::tanh_backward"
