"""Results of SQL as NumPy columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dltoolkit.db.arrays import NONE as NONE
from dltoolkit.db.arrays import from_arrow
from dltoolkit.store.analysis import Tables

Array = NDArray[Any]


class Columns:
    """Arrays of one length, as attributes."""

    def __init__(self, **arrays: Array) -> None:
        vars(self).update(arrays)

    def __getattr__(self, name: str) -> Array:
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Array | slice) -> "Columns":
        return Columns(**{name: values[rows] for name, values in vars(self).items()})

    def plus(self, **arrays: Array) -> "Columns":
        return Columns(**vars(self) | arrays)

    def of_lane(self, lane: int) -> "Columns":
        """The rows are in order of `lane`."""
        return self[slice(*np.searchsorted(self.lane, [lane, lane + 1]))]


def join(parts: Iterable[Columns]) -> Columns:
    tables = [vars(part) for part in parts]
    return Columns(**{name: np.concatenate([t[name] for t in tables]) for name in tables[0]})


def fetch(tables: Tables, select: str) -> Columns:
    """A result of numbers and booleans as floats, with NaN for NULL.

    Times must count from the start of their lane, so that they stay exact.
    """
    table = tables.arrow(f"SELECT coalesce(COLUMNS(*)::DOUBLE, 'nan') FROM ({select})")
    return Columns(**{name: from_arrow(table[name]).copy() for name in table.column_names})


def at_or_before(times: Array, wanted: Array) -> Array:
    """The index of the last of the ordered `times` that is not after each wanted one."""
    return np.searchsorted(times, wanted, side="right") - 1


def least_at(regions: Columns, shares: Array, places: Array) -> Array:
    """The least share of the regions, `since` to `until`, that cover each place; else NaN."""
    order = np.argsort(places, kind="stable")
    first, end = (np.searchsorted(places[order], at) for at in (regions.since, regions.until))
    # Each range is two overlapping ones whose length is a power of two; those are then halved.
    levels = np.frexp(end - first)[1] - 1
    least = np.full(len(places), np.nan)
    for level in range(levels.max(initial=-1), -1, -1):
        mine, width = levels == level, 1 << level
        least[width:] = np.fmin(least[width:], least[:-width])
        np.fmin.at(least, first[mine], shares[mine])
        np.fmin.at(least, end[mine] - width, shares[mine])
    found = np.empty(len(places))
    found[order] = least
    return found
