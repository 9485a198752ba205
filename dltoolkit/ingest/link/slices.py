"""Apply a dialect, and load every slice as integer columns sorted by track and time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import NONE, Columns, Flags, Ints, from_arrow, stream, to_arrow
from dltoolkit.db.database import conform, literal, load_table
from dltoolkit.ingest.dialects.base import FIELDS, LABELS, Dialect
from dltoolkit.ingest.link.dictionary import Dictionary, Distinct
from dltoolkit.ingest.link.intervals import pack
from dltoolkit.ingest.stage import MAX_BYTES, MAX_DUR_NS, Stage

DEVICE_KINDS = ("kernel", "copy", "memset")

SIGNATURE = ("input_dims", "input_types", "input_values", "input_strides")

_GROUPS = {
    "label": ("kind", "name", "detail", "op", "step", "device", "stream"),
    "shape": (*SIGNATURE, "blocks"),
    "track": ("rank", "pid", "tid"),
}
_NUMBERS = ("event_id", "start_ns", "dur_ns", "correlation", "sequence", "bytes", "backward")
COLUMNS = (*_NUMBERS[1:], *_GROUPS)  # Besides the id.
_KEYS = ", ".join(f"hash({', '.join(names)}) AS {group}" for group, names in _GROUPS.items())
_SELECT = f"""
SELECT *, {_KEYS} FROM (
    SELECT * REPLACE (coalesce(rank, {{rank}}) AS rank, coalesce(pid, 0) AS pid,
        coalesce(tid, 0) AS tid, coalesce(backward, false) AS backward,
        if(dur_ns <= {MAX_DUR_NS}, dur_ns, NULL) AS dur_ns,
        if(bytes BETWEEN 0 AND {MAX_BYTES}, bytes, NULL) AS bytes,
        if(kind IN {DEVICE_KINDS}, device, NULL) AS device,
        if(kind IN {DEVICE_KINDS}, stream, NULL) AS stream)
    FROM ({{fields}}))"""


@dataclass
class Slices:
    """One entry for each slice, with `NONE` where a value is unknown."""

    event_id: Ints
    start_ns: Ints
    dur_ns: Ints
    correlation: Ints
    sequence: Ints
    bytes: Ints
    backward: Flags
    label: Ints  # A row of `labels`: the dialect's `LABELS` and the fields that they came from.
    shape: Ints
    track: Ints
    labels: Dictionary
    shapes: Dictionary
    tracks: Dictionary
    unit_ns: int  # To which the producer rounds times.

    def __len__(self) -> int:
        return len(self.event_id)

    def have(self, column: str, *values: str) -> Flags:
        """Which slices' labels pass `Dictionary.test`."""
        passing = self.labels.test(column, *values)
        return passing.take(self.label) if passing.any() else np.zeros(len(self), bool)

    @cached_property
    def end_ns(self) -> Ints:
        """An event that never ended is given no length."""
        return self.start_ns + np.maximum(self.dur_ns, 0)

    @cached_property
    def rank(self) -> Ints:
        return self.tracks.numbers("rank").take(self.track)

    @cached_property
    def untimed(self) -> Flags:
        """Device records with no usable time. Some producers write these as 0 long, at time 0."""
        timeless: Flags = (self.dur_ns == NONE) | (self.end_ns == 0)
        return self.have("kind", *DEVICE_KINDS) & timeless

    @property
    def dispatched(self) -> Flags:
        """The operators of a compiled program, which name their instruction."""
        return (self.labels.test("kind", "op") & self.labels.test("op")).take(self.label)

    def outer_first(self, rows: Ints, key: Ints) -> Ints:
        """`rows` by `key`. Among equals the longer is first, but a runtime call holds no op."""
        order = np.argsort(key, kind="stable")
        rows, key = rows[order], key[order]
        same = key[1:] == key[:-1]
        ties = np.flatnonzero(np.append(same, False) | np.append(False, same))
        tied = rows[ties]
        op, runtime = (self.labels.test("kind", k)[self.label[tied]] for k in ("op", "runtime"))
        rules = (self.event_id[tied], op, -self.dur_ns[tied], runtime, key[ties])
        rows[ties] = tied[np.lexsort(rules)]
        return rows


@dataclass(frozen=True)
class Vocabulary:
    """What all the slices of a trace share."""

    labels: Dictionary
    shapes: Dictionary
    tracks: Dictionary
    unit_ns: int

    def slices(self, columns: Columns) -> Slices:
        """Columns that are left out are unknown."""
        count = len(columns["event_id"])
        absent: dict[str, Any] = dict.fromkeys(COLUMNS, _unknown(count))
        absent["backward"] = np.zeros(count, bool)
        absent.update(columns)
        return Slices(**absent, **vars(self))

    def in_order(self, columns: Columns) -> Slices:
        """Sorted by track and time. Empties `columns`, so that each is freed once it is copied."""
        slices = self.slices(columns)
        order = slices.outer_first(
            np.arange(len(slices), dtype=np.int32), pack(slices.track, slices.start_ns)
        )
        for name in list(columns):
            if not _is_unknown(column := columns.pop(name)):
                setattr(slices, name, column.take(order))
        return slices


def read_slices(stage: Stage, dialect: Dialect, keep: Callable[[Columns], None]) -> Vocabulary:
    """Hands the slices to `keep` in batches."""
    fields = conform(stage.db, dialect.fields(stage), FIELDS)
    select = _SELECT.format(rank=literal(stage.header.rank), fields=fields)
    distinct = {group: Distinct(group, names) for group, names in _GROUPS.items()}
    unit_ns = 1000
    for batch in _at_least_one(stage, select):
        columns = {name: _own(batch[name]) for name in _NUMBERS}
        if unit_ns > 1 and ((columns["start_ns"] + columns["dur_ns"].clip(0)) % unit_ns).any():
            unit_ns = 1
        keep(columns | {group: found.add(batch) for group, found in distinct.items()})
    names, shapes, tracks = (found.table() for found in distinct.values())
    labels = _labels(stage, dialect, names)
    return Vocabulary(Dictionary(labels), Dictionary(shapes), Dictionary(tracks), unit_ns)


def joined(batches: list[Columns]) -> Columns:
    """Empties the batches as it goes."""
    return {name: _joined([batch.pop(name) for batch in batches]) for name in list(batches[0])}


def _unknown(count: int) -> Ints:
    """A column that a producer does not have takes no memory."""
    return np.broadcast_to(np.int64(NONE), count)


def _is_unknown(column: Ints) -> bool:
    return column.strides == (0,)


def _own(column: pa.Array) -> Ints:
    """A copy, since a view would keep the whole batch."""
    if 0 < column.null_count == len(column):
        return _unknown(len(column))
    return from_arrow(column).copy()


def _joined(parts: list[Ints]) -> Ints:
    if all(map(_is_unknown, parts)) and (count := sum(map(len, parts))):
        return _unknown(count)
    return np.concatenate(parts)


def _at_least_one(stage: Stage, select: str) -> Iterator[pa.RecordBatch]:
    """The batches of the result. A file of counters alone gives one that is empty."""
    batches = stream(stage.db, select)
    if (first := next(batches, None)) is None:
        schema = stage.db.sql(select).to_arrow_table().schema
        first = pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in schema], schema=schema)
    yield first
    yield from batches


def _labels(stage: Stage, dialect: Dialect, names: pa.Table) -> pa.Table:
    db = stage.db
    numbered = names.append_column("label_id", to_arrow(np.arange(names.num_rows, dtype=np.int32)))
    load_table(db, "names", numbered)
    labels = conform(db, dialect.labels(stage), LABELS)
    return db.sql(
        f"""SELECT n.kind, n.name, n.op, n.device, n.stream, coalesce(n.step, l.step) AS step,
            l.* EXCLUDE (step)
        FROM names n LEFT JOIN ({labels}) l USING (label_id) ORDER BY label_id"""
    ).to_arrow_table()
