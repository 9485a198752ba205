"""Families of PyTorch's operators, without `aten::`, and of the classes in `ops.op_class`."""

from collections.abc import Iterable

PLAIN_PRODUCTS = ("mm", "bmm", "mv", "dot")
ADDED_PRODUCTS = ("addmm", "addmv", "baddbmm")  # The first argument is added to the product.
PRODUCTS = (*PLAIN_PRODUCTS, *ADDED_PRODUCTS)
OUTER_PRODUCTS = ("outer", "ger")
PRODUCT_WRAPPERS = ("matmul", "linear")  # They only call one of `PRODUCTS`.
BATCHED_PRODUCTS = ("bmm", "baddbmm")

# What matrix units can speed up. In SQL, this is the macro `is_contraction`.
CONTRACTIONS = ("product", "convolution", "attention")


def aten(*families: Iterable[str]) -> tuple[str, ...]:
    """Their names as the profiler records them."""
    return tuple(f"aten::{name}" for family in families for name in family)
