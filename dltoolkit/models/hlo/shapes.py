"""The types and sizes of HLO values."""

import math
import re
from collections.abc import Iterator

from dltoolkit.models.hlo.messages import Instruction, Shape

_MAX_RANK = 256
_MAX_ELEMENTS = 1 << 56  # Inside a fusion, an array may be far larger than any memory.
_NAMES = (
    "? pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 tuple opaque c64 bf16 token c128 f8e5m2 "
    "f8e4m3fn s4 u4 f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s2 u2 f8e4m3 f8e3m4 s1 u1 f4e2m1fn "
    "f8e8m0fnu buffer f6e3m2fn f6e2m3fn"
)
_TYPES = dict(enumerate(_NAMES.split()))
_BITS = {name: int(bits[1]) for name in _TYPES.values() if (bits := re.match(r"\D+(\d+)", name))}
_BITS["pred"] = 8
_PREFIXES = {"bf": "bfloat", "f": "float", "s": "int", "u": "uint", "c": "complex"}


def dtype_of(shape: Shape) -> str:
    """XLA's name, such as `f32`."""
    return _TYPES.get(shape.element_type, f"type{shape.element_type}")


def numpy_dtype(shape: Shape) -> str:
    """NumPy's name, such as `float32`."""
    name = dtype_of(shape)
    prefix = name.rstrip("0123456789")
    return "bool" if name == "pred" else _PREFIXES.get(prefix, prefix) + name[len(prefix) :]


def shape_of(instruction: Instruction) -> str:
    return f"{dtype_of(instruction.shape)}[{','.join(map(str, instruction.shape.dimensions))}]"


def leaves(shape: Shape) -> Iterator[Shape]:
    """The arrays of a tuple, however nested, or else the array itself."""
    if dtype_of(shape) != "tuple":
        yield shape
    for part in shape.tuple_shapes:
        yield from leaves(part)


def is_possible(shape: Shape) -> bool:
    """False for damage, on which sizes would overflow or take long to work out."""
    return all(
        len(sizes := array.dimensions) <= _MAX_RANK
        and min(sizes, default=0) >= 0
        and math.prod(filter(None, sizes)) < _MAX_ELEMENTS
        for array in (shape, *leaves(shape))
    )


def bytes_of(shape: Shape) -> int:
    """Without padding. A token has none."""
    return sum(-(-math.prod(a.dimensions) * _BITS.get(dtype_of(a), 0) // 8) for a in leaves(shape))
