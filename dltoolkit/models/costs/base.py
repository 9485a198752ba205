"""What a model gives, and the classes and number types that all frameworks share."""

from dataclasses import dataclass

from dltoolkit.models.operators import CONTRACTIONS

MATRIX = (*CONTRACTIONS, "solver")  # Rated against the peak of the matrix units.

ITEM_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8", "float8"), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32", "complex32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 8),
    "complex128": 16,
}


@dataclass(frozen=True)
class Cost:
    """None is unknown. `bytes` reads each input and writes each output once.

    A contraction is counted in its own number type, as PyTorch and XLA count it: one complex
    multiply-add is 2 FLOPs.
    """

    flops: float | None
    bytes: float | None
    dtype: str | None


UNKNOWN = Cost(None, None, None)
