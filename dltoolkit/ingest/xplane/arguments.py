"""Write each event's stats, and those that it shares with its namesakes, as one JSON object."""

import itertools
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dltoolkit.db.arrays import NONE, Ints, from_arrow, take, to_arrow
from dltoolkit.ingest.xplane.metadata import Metadata
from dltoolkit.ingest.xplane.shred import binary
from dltoolkit.ingest.xplane.stats import Stats, decode

LONG_NAME = "long_name"  # What XLA's JSON export calls the name of an event with a display name.
# On a TPU an event of 20 bytes shares kilobytes of text, so output is bounded apart from input.
PART_BYTES = 1 << 24


class Arguments:
    def __init__(self, metadata: Metadata) -> None:
        records = list(itertools.chain.from_iterable(metadata.event_stats))
        shared, long_names = decode(binary(records), metadata.words), metadata.long_names
        self.unreadable = shared.unreadable
        self._names = {LONG_NAME: 0}
        keys = np.append(_keys(shared, self._names), np.zeros(len(long_names), np.int64))
        extra = [msgspec.json.encode({LONG_NAME: name})[1:-1] for name in long_names.values()]
        sizes = np.fromiter(map(len, metadata.event_stats), np.int64)
        owners = np.repeat(np.arange(len(sizes)), sizes)
        owners = np.append(owners, np.fromiter(long_names, np.int64))
        order = np.argsort(owners, kind="stable")
        self._keys = keys[order]
        self._members = pa.concat_arrays([shared.members, binary(extra)]).take(to_arrow(order))
        self._counts = np.bincount(owners, minlength=len(sizes))
        self._firsts = _offsets(self._counts)[:-1]

    def write(self, kinds: Ints, rows: Ints, codes: Ints, own: Stats) -> Iterator[pa.Array]:
        """The objects, in parts.

        `kinds` are the events' rows in the plane's metadata. Event `rows[i]` has the stat
        `codes[i]` of `own`.
        """
        names = dict(self._names)
        keys, members = _keys(own, names), own.members
        if (counts := take(self._counts, kinds, 0)).any():
            shared = np.repeat(take(self._firsts, kinds) - _offsets(counts)[:-1], counts)
            rows = np.append(np.repeat(np.arange(len(kinds)), counts), rows)
            codes = np.append(shared + np.arange(len(shared)) + len(keys), codes)
            keys, members = np.append(keys, self._keys), pa.concat_arrays([members, self._members])
        if (keys == NONE).any():
            valued = keys[codes] != NONE
            rows, codes = rows[valued], codes[valued]
        # Of an event's stats with one name the last counts, as in XLA's own export.
        slots = rows * len(names) + keys[codes]
        order = np.argsort(slots, kind="stable")
        order = order[np.diff(slots[order], append=NONE) != 0]
        return _objects(members, rows[order], codes[order], len(kinds))


def _keys(stats: Stats, names: dict[str, int]) -> Ints:
    """The stats' keys as the numbers of `names`, which gains those that it lacks."""
    numbers = [names.setdefault(name, len(names)) for name in stats.names]
    return take(np.array(numbers, np.int64), stats.keys)


def _offsets(lengths: Ints) -> Ints:
    return np.append(0, np.cumsum(lengths))


def _objects(members: pa.Array, rows: Ints, codes: Ints, count: int) -> Iterator[pa.Array]:
    """For each row its members, `members[code]`, in braces; NULL if it has none."""
    firsts = _offsets(np.bincount(rows, minlength=count))
    written = _offsets(from_arrow(pc.binary_length(members))[codes])[firsts[:-1]]
    edges = [0, *(np.flatnonzero(np.diff(written // PART_BYTES)) + 1).tolist(), count]
    opening, comma, closing, nothing = binary([b"{", b",", b"}", b""])
    for start, end in itertools.pairwise(edges):
        offsets = firsts[start : end + 1]
        lists = pa.LargeListArray.from_arrays(
            to_arrow(offsets - offsets[0]),
            members.take(to_arrow(codes[offsets[0] : offsets[-1]])),
            mask=to_arrow(np.diff(offsets) == 0),
        )
        joined = pc.binary_join_element_wise(
            opening, pc.binary_join(lists, comma), closing, nothing
        )
        yield joined.view(pa.large_string())
