"""Integer columns in scratch files, addressed by id, for traces that do not fit in memory.

The files are read and written, not mapped: mapped pages count as the process's memory, and a full
disk under them kills it.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from dltoolkit.db.arrays import NONE, Columns, Flags, Ints

BLOCK_BITS = 16
_PRESENT = "present"  # Ids may have gaps.


class DiskColumns:
    """Rows can be searched by `times` and by `keys`, whose range in each block of ids is kept."""

    def __init__(self, folder: Path, times: Collection[str], keys: Collection[str] = ()) -> None:
        folder.mkdir()
        self._folder = folder
        self._keys = keys
        self._types: dict[str, np.dtype[Any]] = {_PRESENT: np.dtype(bool)}
        self._ranges: dict[str, dict[int, tuple[int, int]]] = {n: {} for n in (*times, *keys)}
        self._blocks: set[int] = set()

    def add(self, ids: Ints, columns: Columns) -> None:
        self.put(ids, columns | {_PRESENT: np.ones(len(ids), bool)})
        for block, rows, _ in _by_block(ids):
            self._blocks.add(block)
            for name, ranges in self._ranges.items():
                values = columns[name][rows]
                if len(values := values[values != NONE] if name in self._keys else values):
                    ends = (int(values.min()), int(values.max()), *ranges.get(block, ()))
                    ranges[block] = min(ends), max(ends)

    def put(self, ids: Ints, columns: Columns) -> None:
        """Set columns that are not searched. A value that was never set is 0."""
        groups = _by_block(ids)
        for name, values in columns.items():
            self._types.setdefault(name, values.dtype)
            with self._open(name) as file:
                for _, rows, own in groups:
                    stretch = self._read(file, name, own[0], own[-1] + 1)
                    stretch[own - own[0]] = values[rows]
                    file.seek(int(own[0]) * stretch.itemsize)
                    file.write(stretch.data)

    def get(self, ids: Ints, names: Iterable[str]) -> Columns:
        groups, columns = _by_block(ids), {}
        for name in names:
            columns[name] = values = np.empty(len(ids), self._types[name])
            with self._open(name) as file:
                for _, rows, own in groups:
                    values[rows] = self._read(file, name, own[0], own[-1] + 1)[own - own[0]]
        return columns

    def holds(self, ids: Ints) -> Flags:
        found: Flags = self.get(np.maximum(ids, 0), [_PRESENT])[_PRESENT] & (ids >= 0)
        return found

    def between(self, name: str, low: int, high: int) -> Ints:
        """The ids whose time is at least `low` and less than `high`."""
        near = (
            b for b, (first, last) in self._ranges[name].items() if first < high and low <= last
        )
        return _joined(self.scan([name], lambda c: (c[name] >= low) & (c[name] < high), near))

    def among(self, name: str, keys: Ints) -> Ints:
        """The ids that have one of these keys, which are sorted."""

        def wanted(columns: Columns) -> Flags:
            nearest = keys.take(np.searchsorted(keys, columns[name]), mode="clip")
            return np.equal(nearest, columns[name])

        near = (
            block
            for block, (first, last) in self._ranges[name].items()
            if np.searchsorted(keys, first) < np.searchsorted(keys, last, side="right")
        )
        return _joined(self.scan([name], wanted, near))

    def scan(
        self,
        names: Iterable[str],
        wanted: Callable[[Columns], Flags],
        blocks: Iterable[int] | None = None,
    ) -> Iterator[Ints]:
        """The ids of the wanted rows in order, a block at a time."""
        for block in sorted(self._blocks if blocks is None else blocks):
            columns = {}
            for name in (_PRESENT, *names):
                with self._open(name) as file:
                    columns[name] = self._read(
                        file, name, block << BLOCK_BITS, (block + 1) << BLOCK_BITS
                    )
            yield np.flatnonzero(columns[_PRESENT] & wanted(columns)) + (block << BLOCK_BITS)

    def _open(self, name: str) -> BinaryIO:
        path = self._folder / name
        return path.open("r+b" if path.exists() else "w+b")

    def _read(self, file: BinaryIO, name: str, first: int, stop: int) -> NDArray[Any]:
        values = np.zeros(stop - first, self._types[name])
        file.seek(int(first) * values.itemsize)
        file.readinto(values.data)  # type: ignore[attr-defined]
        return values


def _by_block(ids: Ints) -> list[tuple[int, Ints, Ints]]:
    """Each block, the positions in `ids` that belong to it, and those ids in order."""
    order = np.argsort(ids, kind="stable")
    ordered = ids[order]
    firsts = np.flatnonzero(np.diff(ordered >> BLOCK_BITS, prepend=-1))
    return [
        (int(ordered[first]) >> BLOCK_BITS, order[first:stop], ordered[first:stop])
        for first, stop in itertools.pairwise([*firsts, len(ids)])
    ]


def _joined(parts: Iterable[Ints]) -> Ints:
    return np.concatenate([np.empty(0, np.int64), *parts])
