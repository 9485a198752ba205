"""Columns of repeated values, so that Python runs once for each value and not for each event."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import NONE, Flags, Ints, coded, from_arrow, strings, take, to_arrow


def distinct(*columns: Ints) -> tuple[Ints, list[tuple[int, ...]]]:
    """A code for each row, and the values that each code stands for, by first appearance."""
    codes = np.zeros(len(columns[0]), np.int64)
    if not len(codes):
        return codes, []
    count = 1
    for column in columns:
        if (column != column[0]).any():
            own, width = _encode(column)
            codes, count = (own, width) if count == 1 else _encode(codes * width + own)
    example = np.empty(count, np.int64)
    example[codes] = np.arange(len(codes))
    return codes, list(zip(*(column[example].tolist() for column in columns), strict=True))


def _encode(column: Ints) -> tuple[Ints, int]:
    encoded = to_arrow(column).dictionary_encode()
    return from_arrow(encoded.indices).astype(np.int64), len(encoded.dictionary)


def mapped(function: Callable[..., int], *columns: Ints) -> Ints:
    """`function` of each row's values."""
    codes, keys = distinct(*columns)
    return np.array([function(*key) for key in keys], np.int64)[codes]


def groups(*columns: Ints) -> Iterator[tuple[tuple[int, ...], Ints]]:
    """Each distinct combination of values with its rows, by first appearance."""
    codes, keys = distinct(*columns)
    order = np.argsort(codes, kind="stable")
    return zip(keys, np.split(order, np.cumsum(np.bincount(codes)))[:-1], strict=True)


def place_in_row(rows: Ints) -> Ints:
    """For sorted row numbers, how many equal ones come before each."""
    return np.arange(len(rows)) - np.searchsorted(rows, rows)


def signed(value: int) -> int:
    """An unsigned 64-bit id as the columns hold it."""
    return value - (value >> 63 << 64)


@dataclass(frozen=True)
class Text:
    """`words[code]` for each row; missing where the code is `NONE`."""

    codes: Ints
    words: Sequence[str]

    @staticmethod
    def of(codes: Ints, words: Sequence[str | None]) -> "Text":
        if None in words:
            codes = np.where(take(np.array([w is None for w in words]), codes, True), NONE, codes)
        return Text(codes, [word or "" for word in words])

    @staticmethod
    def mapped(function: Callable[..., str | None], *columns: Ints) -> "Text":
        codes, keys = distinct(*columns)
        return Text.of(codes, [function(*key) for key in keys])

    @staticmethod
    def repeat(word: str, count: int) -> "Text":
        return Text(np.zeros(count, np.int64), [word])

    def __getitem__(self, rows: Ints | Flags) -> "Text":
        return Text(self.codes[rows], self.words)

    @property
    def present(self) -> Flags:
        return self.codes >= 0

    def word(self, code: int) -> str | None:
        return None if code == NONE else self.words[code]

    def equals(self, word: str) -> Flags:
        return take(np.array([own == word for own in self.words], bool), self.codes, False)

    def map(self, function: Callable[[str], str]) -> "Text":
        return Text(self.codes, [function(word) for word in self.words])

    def spread(self, rows: Ints, count: int) -> "Text":
        """A column of `count` rows that has these values at `rows`."""
        codes = np.full(count, NONE)
        codes[rows] = self.codes
        return Text(codes, self.words)

    def otherwise(self, other: "Text") -> "Text":
        second = np.where(other.present, other.codes + len(self.words), NONE)
        return Text(np.where(self.present, self.codes, second), [*self.words, *other.words])

    def dictionary(self) -> pa.Array:
        return coded(self.codes, strings(list(self.words)))

    def plain(self) -> pa.Array:
        return self.dictionary().dictionary_decode()
