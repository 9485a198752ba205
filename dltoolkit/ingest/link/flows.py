"""Bind flows to slices, whether their ends are known by id or by thread and time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import NONE, Flags, Ints, from_arrow, take
from dltoolkit.db.database import Connection
from dltoolkit.ingest.link.dictionary import Dictionary
from dltoolkit.ingest.link.intervals import climb, find, last_before, pack
from dltoolkit.ingest.link.slices import Slices

RECORDS = "FROM raw_arrows UNION ALL BY NAME FROM raw_flows"


@dataclass(frozen=True)
class Flows:
    source: Ints
    target: Ints
    record: Ints


def load(db: Connection) -> pa.Table:
    with db.cursor() as cursor:
        return cursor.sql(RECORDS).to_arrow_table()


def bind(records: pa.Table, slices: Slices, parent: Ints) -> Flows:
    """A flow with no event at one of its ends links nothing, and is left out."""
    source = target = np.empty(0, np.int64)
    if records.num_rows:
        source, target = (_bind_end(records, end, slices, parent) for end in ("from", "to"))
    bound = np.flatnonzero((source != NONE) & (target != NONE))
    return Flows(source[bound], target[bound], bound)


def _bind_end(records: pa.Table, end: str, slices: Slices, parent: Ints) -> Ints:
    time = from_arrow(records[f"{end}_ns"], fill=0)
    to_next = from_arrow(records["to_next"], fill=False) & (end == "to")
    found = bind_at(slices, parent, tracks_at(records, end, slices.tracks), time, to_next)
    if (known := (ids := from_arrow(records[f"{end}_id"])) != NONE).any():
        found[known] = find(slices.event_id, ids[known])
    return found


def bind_at(slices: Slices, parent: Ints, track: Ints, time: Ints, to_next: Flags) -> Ints:
    """The innermost slice around each time or, with `to_next`, the first from that time on."""
    # An allocation that happens to share the time is never what the arrow means.
    rows = np.flatnonzero(~slices.have("kind", "memory"))
    tracks, starts = slices.track[rows], slices.start_ns[rows]
    before = take(rows, last_before(tracks, starts, track, time))
    found = climb(parent, slices.end_ns, before, time - 1)
    if to_next.any():
        after = last_before(tracks[::-1], -starts[::-1], track[to_next], -time[to_next])
        found[to_next] = take(rows[::-1], after)
    return found


def tracks_at(records: pa.Table, end: str, tracks: Dictionary) -> Ints:
    """The track of one end of each record."""
    pid, tid = (
        np.concatenate([tracks.numbers(name), from_arrow(records[f"{end}_{name}"])])
        for name in ("pid", "tid")
    )
    keys = pack(pid, tid)
    return find(keys[: len(tracks)], keys[len(tracks) :])
