"""Finds the model of a PyTorch operator.

Operators that only call others, such as `linear`, `einsum` or `to`, have none.
"""

from dltoolkit.models.costs import contractions, inductor, linalg, streaming
from dltoolkit.models.costs.base import UNKNOWN, Cost
from dltoolkit.models.costs.call import Call, Model, UnrecordedError

_CLASSES = {
    "product": contractions.PRODUCTS,
    "convolution": contractions.CONVOLUTIONS,
    "attention": contractions.ATTENTION,
    "solver": linalg.SOLVERS,
    "fft": linalg.FFTS,
    "normalization": streaming.NORMALIZATIONS,
    "reduction": streaming.REDUCTIONS,
    "elementwise": streaming.ELEMENTWISE,
    "copy": streaming.COPIES,
    "gather": streaming.GATHERS,
}
_MODELS = {
    name if "::" in name else f"aten::{name}": (class_, model)
    for class_, models in _CLASSES.items()
    for name, model in models.items()
}


def _find(name: str) -> tuple[str, Model] | None:
    if inductor.KERNEL.match(name):
        return "fused", inductor.kernel
    return _MODELS.get(name) or _MODELS.get(name.removesuffix("_"))


def op_class(name: str) -> str | None:
    found = _find(name)
    return found[0] if found else None


def cost_of(
    name: str, dims: str | None, types: str | None, values: str | None, strides: str | None
) -> Cost:
    """Unknown without a model, or without arguments that fit it."""
    if not (dims and types and (found := _find(name))):
        return UNKNOWN
    try:
        return found[1](Call(name.removeprefix("aten::"), dims, types, values, strides))
    except (UnrecordedError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return UNKNOWN  # The trace can hold anything, and overloads differ between versions.
