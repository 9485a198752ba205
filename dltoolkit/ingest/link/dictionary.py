"""Text and other repeated values, kept once and referred to by row."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import NONE, Flags, Ints, coded, from_arrow, take, to_arrow

SPARSE = 8  # With fewer rows than this for each word, unused words are worth leaving out.


class Distinct:
    """Numbers the distinct rows of some columns over batches, by a column of their hashes."""

    def __init__(self, key: str, columns: Sequence[str]) -> None:
        self._key = key
        self._columns = columns
        self._keys = np.empty(0, np.uint64)  # Sorted.
        self._numbers = np.empty(0, np.int32)
        self._rows: list[pa.RecordBatch] = []

    def add(self, batch: pa.RecordBatch) -> Ints:
        """Each row's number in `table`."""
        codes, first = _factorize(batch[self._key])
        keys = from_arrow(batch[self._key])[first]
        places = np.searchsorted(self._keys, keys)
        known = places < len(self._keys)
        known[known] = self._keys[places[known]] == keys[known]
        numbers = np.empty(len(keys), np.int32)
        numbers[known] = self._numbers[places[known]]
        new = np.flatnonzero(~known)
        numbers[new] = len(self._keys) + np.arange(len(new))
        self._rows.append(batch.select(self._columns).take(to_arrow(first[new])))
        new = new[np.argsort(keys[new])]
        self._keys = np.insert(self._keys, places[new], keys[new])
        self._numbers = np.insert(self._numbers, places[new], numbers[new])
        return numbers[codes]

    def table(self) -> pa.Table:
        return pa.Table.from_batches(self._rows).combine_chunks()


def _factorize(keys: pa.Array) -> tuple[Ints, Ints]:
    """A code for each key, and the first row of each code."""
    encoded = keys.dictionary_encode()
    codes = from_arrow(encoded.indices)
    first = np.empty(len(encoded.dictionary), np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return codes, first


class Dictionary:
    """A small table whose columns are looked up by row."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._words = cache(self._encode)
        self._tests = cache(self._test)

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def _encode(self, column: str) -> tuple[Ints, pa.Array]:
        encoded = self.table[column].combine_chunks().dictionary_encode()
        return from_arrow(encoded.indices), encoded.dictionary

    def numbers(self, column: str) -> Ints:
        return from_arrow(self.table[column])

    def codes(self, column: str) -> Ints:
        """A number for each row's text, equal where that is; `NONE` for NULL."""
        return self._words(column)[0]

    def test(self, column: str, *values: str) -> Flags:
        """Which rows hold one of the values; with none given, which are true or hold any text."""
        return self._tests(column, values).copy()

    def _test(self, column: str, values: tuple[str, ...]) -> Flags:
        if pa.types.is_boolean(self.table[column].type):
            return from_arrow(self.table[column], fill=False)
        codes, words = self._words(column)
        if not values:
            return np.not_equal(codes, NONE)
        return np.isin(
            codes, [code for code, word in enumerate(words.to_pylist()) if word in values]
        )

    def column(self, column: str, rows: Ints) -> pa.Array:
        """The column's values at these rows, NULL for `NONE`."""
        if not pa.types.is_string(self.table[column].type):
            return self.table[column].combine_chunks().take(to_arrow(rows, rows != NONE))
        codes, words = self._words(column)
        codes = take(codes, rows)
        if len(words) * SPARSE > len(rows):  # Parquet repeats all the words in each row group.
            used = np.flatnonzero(np.bincount(codes + 1, minlength=1)[1:])
            codes = np.where(codes == NONE, NONE, np.searchsorted(used, codes))
            words = words.take(to_arrow(used))
        return coded(codes, words)
