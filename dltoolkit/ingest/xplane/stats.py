"""Stats, XPlane's named values, as the members of JSON objects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dltoolkit.db.arrays import NONE, Ints, take, to_arrow
from dltoolkit.ingest.protobuf.bulk import Fields
from dltoolkit.ingest.xplane.messages import text
from dltoolkit.ingest.xplane.shred import binary, shred

METADATA_ID, DOUBLE, UINT64, INT64, TEXT, BYTES, REFERENCE = range(1, 8)  # Fields of XStat.

_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True)
class Stats:
    names: list[str]
    keys: Ints  # For each stat an index into `names`; `NONE` if it has no value or is unreadable.
    members: pa.Array  # For each, `"name":value`. Bytes are in base64, and NaN is null.
    unreadable: int


def decode(records: pa.Array, words: Mapping[int, str]) -> Stats:
    """`words` are the plane's stat names, to which a value may refer too."""
    fields = shred(records)
    ids, keys = np.unique(fields.dense(METADATA_ID), return_inverse=True)
    names = _look_up(ids, words)
    place, count, parts = np.full(len(records), NONE), 0, []
    for rows, values in _values(fields, words):
        place[rows] = np.arange(count, count := count + len(rows))
        parts.append(values)
    valued = place != NONE
    members = pc.binary_join_element_wise(
        as_json(names).take(to_arrow(keys)),
        pa.concat_arrays(parts).take(to_arrow(place, valued)),
        binary([b":"])[0],
    )
    return Stats(names, np.where(valued, keys, NONE), members, int(fields.bad.sum()))


def as_dict(records: list[bytes], words: Mapping[int, str]) -> dict[str, Any]:
    members = decode(binary(records), words).members.drop_null().to_pylist()
    return msgspec.json.decode(b"{%b}" % b",".join(members), type=dict[str, Any])


def find_bytes(records: list[bytes], words: Mapping[int, str], name: str) -> bytes | None:
    """The value of the stat of this name, if it is bytes."""
    fields = shred(binary(records))
    rows, codes, values = fields.sized(BYTES)
    names = _look_up(take(fields.dense(METADATA_ID), rows), words)
    return values[int(codes[names.index(name)])].as_py() if name in names else None


def as_json(values: list[Any]) -> pa.Array:
    return binary(list(map(_encode, values)))


def _look_up(ids: Ints, words: Mapping[int, str]) -> list[str]:
    """Some planes use a stat's id as data, and give it no name."""
    return [words.get(id_, str(id_)) for id_ in ids.tolist()]


def _values(fields: Fields, words: Mapping[int, str]) -> Iterator[tuple[Ints, pa.Array]]:
    """For each type of value, the stats that have one and its JSON."""
    for number, dtype in ((UINT64, np.uint64), (INT64, np.int64)):
        rows, integers = fields.varints(number)
        digits = to_arrow(integers.view(dtype)).cast(pa.large_string())
        yield rows, digits.view(pa.large_binary())
    rows, doubles = fields.doubles(DOUBLE)
    yield rows, as_json(doubles.tolist())
    rows, ids = fields.varints(REFERENCE)
    yield rows, as_json(_look_up(ids, words))
    rows, codes, texts = fields.sized(TEXT)
    yield rows, as_json(list(map(text, texts.to_pylist()))).take(to_arrow(codes))
    rows, codes, blobs = fields.sized(BYTES)
    yield rows, as_json(blobs.to_pylist()).take(to_arrow(codes))
