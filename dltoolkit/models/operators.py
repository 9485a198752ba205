"""Families of PyTorch's operators (without `aten::`), of XLA's, and of `ops.op_class`."""

import re
from collections.abc import Iterable

PLAIN_PRODUCTS = ("mm", "bmm", "mv", "dot")
ADDED_PRODUCTS = ("addmm", "addmv", "baddbmm")  # The first argument is added to the product.
PRODUCTS = (*PLAIN_PRODUCTS, *ADDED_PRODUCTS)
OUTER_PRODUCTS = ("outer", "ger")
PRODUCT_WRAPPERS = ("matmul", "linear")  # They only call one of `PRODUCTS`.
BATCHED_PRODUCTS = ("bmm", "baddbmm")

# With `aten::`. In a backward pass only a checkpoint calls these, to run its forward pass again.
LAYERS = ("aten::linear", "aten::conv1d", "aten::conv2d", "aten::conv3d", "aten::layer_norm")

_ARITHMETIC = """abs add and atan2 cbrt ceil clamp compare complex cosine divide erf exponential
exponential-minus-one floor imag is-finite log log-plus-one logistic maximum minimum multiply
negate not or power real remainder round-nearest-afz round-nearest-even rsqrt select shift-left
shift-right-arithmetic shift-right-logical sign sine sqrt subtract tan tanh xor"""
XLA_ARITHMETIC = _ARITHMETIC.split()

# What matrix units can speed up. In SQL, this is the macro `is_contraction`.
CONTRACTIONS = ("product", "convolution", "attention")
_CALLS_CONTRACTION = re.compile(
    r"(?i)linear|mm(_?backward\d*)?$|matmul|conv(?!ert)|attention|einsum|lstm|gru|rnn|dot|gemm"
)
NUMBER_DTYPES = ("float64", "int64", "bool", "complex128")  # How Python's numbers are wrapped.


def aten(*families: Iterable[str]) -> tuple[str, ...]:
    """Their names as the profiler records them."""
    return tuple(f"aten::{name}" for family in families for name in family)


def calls_contraction(name: str) -> bool:
    """Whether an outer operator, its backward node or an XLA instruction is mostly that."""
    return bool(_CALLS_CONTRACTION.search(name))
