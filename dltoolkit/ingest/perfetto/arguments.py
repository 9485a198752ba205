"""Events' arguments as JSON text, built a column at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dltoolkit.db.arrays import NONE, Ints, nullable, strings, to_arrow
from dltoolkit.ingest.perfetto.columns import Text
from dltoolkit.ingest.perfetto.sequences import Batch
from dltoolkit.ingest.perfetto.wire import Messages, string

MAX_DEPTH = 64

Part = tuple[Ints, pa.Array]  # Some rows, and JSON for each.
_NOTHING, _COMMA, _NULL, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = strings(
    ["", ",", "null", *"{}[]"]
)


@dataclass(frozen=True)
class Members:
    """Members of the objects at `rows`, which are in order."""

    rows: Ints
    keys: Text
    values: pa.Array

    @staticmethod
    def named(key: str, part: Part) -> "Members":
        return Members(part[0], Text.repeat(key, len(part[0])), part[1])


def dumps(value: object) -> str:
    return msgspec.json.encode(value).decode()


def integers(values: Any) -> pa.Array:
    return to_arrow(values).cast(pa.string())


def objects(count: int, members: Iterable[Members]) -> pa.Array:
    """An object for each of `count` rows; NULL for a row without members."""
    parts = []
    for some in members:
        if len(some.rows):
            keys = some.keys.otherwise(Text.repeat("", len(some.rows)))
            labels = keys.map(lambda key: f"{dumps(key)}:").plain()
            parts.append((some.rows, pc.binary_join_element_wise(labels, some.values, _NOTHING)))
    return _enclose(count, parts, _OPEN, _CLOSE)


def lists(count: int, parts: Sequence[Part]) -> pa.Array:
    """Likewise, an array of the elements that each row has."""
    return _enclose(count, parts, _OPEN_LIST, _CLOSE_LIST)


def _enclose(count: int, parts: Sequence[Part], opening: Any, closing: Any) -> pa.Array:
    if not parts:
        return pa.nulls(count, pa.string())
    rows, elements = parts[0]
    if parts[1:]:
        rows = np.concatenate([rows for rows, _ in parts])
        order = to_arrow(np.argsort(rows, kind="stable"))
        elements = pa.concat_arrays([elements for _, elements in parts]).take(order)
    sizes = np.bincount(rows, minlength=count)
    offsets = to_arrow(np.append(0, sizes.cumsum()).astype(np.int32))
    grouped = pa.ListArray.from_arrays(offsets, elements, mask=to_arrow(sizes == 0))
    return pc.binary_join_element_wise(opening, pc.binary_join(grouped, _COMMA), closing, _NOTHING)


def annotations(batch: Batch, owners: Messages, field: str, state: Ints, depth: int = 0) -> Members:
    """The debug annotations in a field of `owners`, each of which has its `state`."""
    rows, found = owners.children(field)
    state = state[rows]
    keys = batch.text(found, "name", "debug_annotation_names", state)
    parts = scalars(batch, found, state)
    for name, write in (("bool_value", _booleans), ("pointer_value", _pointers)):
        if len(at := np.flatnonzero(found.has(name))):
            parts.append((at, write(found.number(name)[at])))
    parts.append(_part(found.text("legacy_json_value").map(_valid_json)))
    at, nested = found.converted("nested_value", lambda value: dumps(_nested(value)))
    parts.append(_part(nested.spread(at, len(found))))
    if opaque := found.has("proto_value").sum():
        batch.losses.unknown["debug_annotation.proto_value"] += int(opaque)
    for name in ("dict_entries", "array_values"):
        if not len(at := np.flatnonzero(found.has(name))):
            continue
        if depth == MAX_DEPTH:
            batch.losses.lose(f"Arguments cut off at {MAX_DEPTH} levels of nesting", len(at))
            continue
        inner = annotations(batch, found, name, state, depth + 1)
        if name == "dict_entries":
            values = objects(len(found), [inner])
        else:
            values = lists(len(found), [(inner.rows, inner.values)])
        parts.append((at, values.take(to_arrow(at))))
    return Members(rows, keys, choose(len(found), parts))


def scalars(batch: Batch, found: Messages, state: Ints) -> list[Part]:
    """The kinds of value that debug annotations and a kernel's launch arguments share."""
    text = batch.text(found, "string_value", "debug_annotation_string_values", state)
    parts = [_part(text.map(dumps))]
    for name, write in (
        ("int_value", integers),
        ("uint_value", unsigned),
        ("double_value", _reals),
    ):
        if len(at := np.flatnonzero(found.has(name))):
            parts.append((at, write(found.number(name)[at])))
    return parts


def choose(count: int, parts: Sequence[Part]) -> pa.Array:
    """For each row, its value in the last part that has it, or else `null`."""
    source, offset = np.full(count, NONE), 0
    for rows, _ in parts:
        source[rows] = np.arange(offset, offset + len(rows))
        offset += len(rows)
    chosen = pa.concat_arrays([values for _, values in parts]).take(nullable(source))
    return chosen.fill_null(_NULL) if chosen.null_count else chosen


def unsigned(bits: Ints) -> pa.Array:
    return integers(bits.view(np.uint64))


def _part(json: Text) -> Part:
    rows = np.flatnonzero(json.present)
    return rows, json[rows].plain()


def _reals(bits: Ints) -> pa.Array:
    """JSON has no NaN or infinity, so those are null."""
    return strings(dumps(bits.view(np.float64).tolist())[1:-1].split(","))


def _booleans(bits: Ints) -> pa.Array:
    return to_arrow(bits != 0).cast(pa.string())


def _pointers(bits: Ints) -> pa.Array:
    return Text.mapped(lambda address: f'"{address % (1 << 64):#x}"', bits).plain()


def _valid_json(text: str) -> str:
    """The text if it is JSON, or else a string that holds it."""
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return dumps(text)
    return text


def _nested(value: Any) -> object:
    if value.nested_type == value.DICT:
        pairs = zip(value.dict_keys, value.dict_values, strict=False)
        return {string(key): _nested(inner) for key, inner in pairs}
    if value.nested_type == value.ARRAY:
        return [_nested(inner) for inner in value.array_values]
    if value.HasField("string_value"):
        return string(value.string_value)
    names = ("int_value", "double_value", "bool_value")
    return next((getattr(value, name) for name in names if value.HasField(name)), None)
