"""Strided views of values, and how one lies within another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dltoolkit.analyses.dataflow import Value

Index = tuple[int, ...]


class View(NamedTuple):
    """As a matrix it has three axes: batch, rows and columns."""

    value: Value
    shape: Index
    strides: Index
    offset: int
    dtype: str
    ndim: int  # As the program has it: a vector may be used as a column.
    casts: tuple[str, ...] = ()  # The types that it was converted to since `value`.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_scalar(self) -> bool:
        return not any(s and n > 1 for n, s in zip(self.shape, self.strides, strict=True))

    @property
    def is_broadcast(self) -> bool:
        return any(n > 1 and not s for n, s in zip(self.shape, self.strides, strict=True))

    def transposed(self) -> "View":
        return self.permuted([*range(len(self.shape) - 2), -1, -2])

    def permuted(self, axes: Sequence[int]) -> "View":
        return self.laid_out([(self.shape[a], self.strides[a]) for a in axes])

    def laid_out(self, axes: Sequence[tuple[int, int]]) -> "View":
        """The same value with these sizes and strides."""
        shape = tuple([size for size, _ in axes])
        strides = tuple([stride if size > 1 else 0 for size, stride in axes])
        return View(self.value, shape, strides, *self[3:])

    def expanded(self, shape: Index) -> "View":
        if shape == self.shape:
            return self
        own = [0] * len(shape) + list(self.strides)
        return self.laid_out(list(zip(shape, own[len(own) - len(shape) :], strict=True)))

    def diagonal(self) -> "View":
        *batch, (rows, down), (columns, across) = zip(self.shape, self.strides, strict=True)
        return self.laid_out([*batch, (min(rows, columns), down + across)])

    def matrix(self, *groups: Sequence[int]) -> "View | None":
        """Each group of axes as one. None if that would take a copy."""
        merged = []
        for group in groups:
            size, stride = 1, 0
            for axis in reversed([a for a in group if self.shape[a] != 1]):
                if size > 1 and self.strides[axis] != size * stride:
                    return None
                stride = stride if size > 1 else self.strides[axis]
                size *= self.shape[axis]
            merged.append((size, stride))
        return self.laid_out(merged)

    def as_matrix(self) -> "View | None":
        """Its last two axes, with all others as the batch. A vector is a column."""
        axes = range(len(self.shape))
        if len(axes) < 2:
            return self.matrix([], axes, [])
        return self.matrix(axes[:-2], axes[-2:-1], axes[-1:])

    def unbatched(self) -> "View":
        """A matrix that is only repeated along the batch, as a single one."""
        return self if self.strides[0] else self._replace(shape=(1, *self.shape[1:]))


def locate(view: View, whole: View) -> tuple[Index, list[Index]] | None:
    """The index in `whole` of the view's first element, and how each of its axes moves that.

    None unless the view stays inside `whole` without wrapping around any of its axes.
    """
    order = sorted(range(len(whole.shape)), key=lambda axis: -whole.strides[axis])

    def index(distance: int) -> Index | None:
        found = [0] * len(order)
        for axis in order:
            if whole.strides[axis] > 0:
                found[axis], distance = divmod(distance, whole.strides[axis])
        return None if distance else tuple(found)

    first = index(view.offset - whole.offset)
    moves = [move for stride in view.strides if (move := index(stride)) is not None]
    if first is None or len(moves) < len(view.shape):
        return None
    for axis, size in enumerate(whole.shape):
        reach = sum((n - 1) * move[axis] for n, move in zip(view.shape, moves, strict=True))
        if not 0 <= first[axis] <= first[axis] + reach < size:
            return None
    return first, moves


def pull_back(view: View, result: View, source: View) -> View | None:
    """The elements of `source` that an element-wise operator turned into this view of `result`."""
    if result.shape != source.shape:
        return None
    axes: list[list[int]] = []  # Size and both strides, with neighbours joined where both allow.
    for stride, size, other in sorted(
        zip(result.strides, result.shape, source.strides, strict=True)
    ):
        if axes and (stride, other) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
            axes[-1][0] *= size
        elif size != 1:
            axes.append([size, stride, other])
    found = locate(view, result.laid_out([(size, stride) for size, stride, _ in axes]))
    if found is None:
        return None

    def distance(index: Index) -> int:
        return sum(steps * axis[2] for steps, axis in zip(index, axes, strict=True))

    first, moves = found
    return source._replace(
        shape=view.shape,
        strides=tuple(map(distance, moves)),
        offset=source.offset + distance(first),
        ndim=view.ndim,
    )


def is_transpose(view: View, whole: View) -> bool | None:
    """Whether a view of all of a matrix has it transposed. None if it is any other view."""
    if view.offset == whole.offset and len(whole.shape) == len(view.shape) >= 2:
        for transposed, form in ((False, whole), (True, whole.transposed())):
            if (view.shape, view.strides) == (form.shape, form.strides):
                return transposed
    return None
