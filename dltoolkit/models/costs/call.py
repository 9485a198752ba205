"""The arguments of a PyTorch operator, as its profiler records them."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from dltoolkit.models.costs.base import ITEM_BYTES, Cost

CPP_DTYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "c10::complex<c10::Half>": "complex32",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
    "bool": "bool",
    "signed char": "int8",
    "unsigned char": "uint8",
    **dict.fromkeys(("short", "short int"), "int16"),
    "int": "int32",
    **dict.fromkeys(("long", "long int", "long long", "long long int", "__int64"), "int64"),
    "short unsigned int": "uint16",
    "unsigned int": "uint32",
    "long unsigned int": "uint64",
}


def dtype_of(cpp_type: str) -> str | None:
    return "float8" if cpp_type.startswith("c10::Float8") else CPP_DTYPES.get(cpp_type)


class UnrecordedError(Exception):
    """The trace lacks an argument that the model needs."""


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str
    stored: int  # Distinct elements: fewer than `size` if it is broadcast.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def item(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def bytes(self) -> int:
        return self.stored * self.item


class Call:
    """Takes the four lists of the profiler as JSON text. Old traces lack the last two."""

    def __init__(self, name: str, dims: str, types: str, values: str | None, strides: str | None):
        self.name = name
        self.dims, self._types = json.loads(dims), json.loads(types)
        self._values, self._strides = json.loads(values or "[]"), json.loads(strides or "[]")

    def optional(self, place: int) -> Tensor | None:
        """The argument at this place, if it is a tensor."""
        if place >= len(self._types) or not (dtype := dtype_of(self._types[place])):
            return None
        shape = tuple(self.dims[place])
        if not all(isinstance(size, int) and size >= 0 for size in shape):
            raise UnrecordedError
        strides = self._strides[place] if self._strides else [1] * len(shape)
        if len(strides) != len(shape):  # A sparse tensor, whose work its shape does not tell.
            raise UnrecordedError
        stored = math.prod(n if step else min(n, 1) for n, step in zip(shape, strides, strict=True))
        return Tensor(shape, dtype, stored)

    def __getitem__(self, place: int) -> Tensor:
        if (tensor := self.optional(place)) is None:
            raise UnrecordedError
        return tensor

    def tensors(self, count: int | None = None) -> list[Tensor]:
        """The tensors among the first arguments. An `out=` tensor follows all the others."""
        return list(filter(None, map(self.optional, range(count or len(self._types)))))

    def value(self, place: int, default: object = UnrecordedError) -> Any:
        """A number, flag or list of them."""
        text = self._values[place] if place < len(self._values) else ""
        try:
            return json.loads(text.lower().removesuffix("."))
        except ValueError:
            if default is UnrecordedError:
                raise UnrecordedError from None
            return default


Model = Callable[[Call], Cost]


def read(tensors: Iterable[Tensor | None]) -> int:
    return sum(tensor.bytes for tensor in tensors if tensor)


def broadcast(*shapes: tuple[int, ...]) -> int:
    """Elements in the shape that these broadcast to."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return math.prod(max(sizes) if all(sizes) else 0 for sizes in zip(*padded, strict=True))


def named(names: str, model: Model) -> dict[str, Model]:
    return dict.fromkeys(names.split(), model)
