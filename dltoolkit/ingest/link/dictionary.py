"""Text and other repeated values, kept once and referred to by row."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from dltoolkit.ingest.arrays import NONE, Flags, Ints, coded, from_arrow, take, to_arrow


class Distinct:
    """Collects the distinct rows of some columns over batches, by a column of their hashes."""

    def __init__(self, key: str, columns: Sequence[str]) -> None:
        self._key = key
        self._columns = [key, *columns]
        self._codes: list[Ints] = []
        self._rows: list[pa.RecordBatch] = []
        self._count = 0

    def add(self, batch: pa.RecordBatch) -> None:
        codes, first = _factorize(batch[self._key])
        self._codes.append(codes + np.int32(self._count))
        self._rows.append(batch.select(self._columns).take(to_arrow(first)))
        self._count += len(first)

    def finish(self) -> tuple[Ints, pa.Table]:
        """Each added row's number among the distinct rows, and those rows."""
        rows = pa.Table.from_batches(self._rows).combine_chunks()
        codes, first = _factorize(rows[self._key].chunk(0))
        return codes[np.concatenate(self._codes)], rows.take(to_arrow(first))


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

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def _encode(self, column: str) -> tuple[Ints, pa.Array]:
        encoded = self.table[column].combine_chunks().dictionary_encode()
        return from_arrow(encoded.indices), encoded.dictionary

    def numbers(self, column: str) -> Ints:
        return from_arrow(self.table[column])

    def test(self, column: str, *values: str) -> Flags:
        """Which rows hold one of the values; with none given, which are true or hold any text."""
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
        return coded(take(codes, rows), words)
