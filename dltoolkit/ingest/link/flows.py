"""Bind flows to slices, whether their ends are known by id or by thread and time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dltoolkit.database import Connection
from dltoolkit.ingest.arrays import NONE, Ints, from_arrow, take
from dltoolkit.ingest.link.dictionary import Dictionary
from dltoolkit.ingest.link.intervals import climb, last_before, pack
from dltoolkit.ingest.link.nest import Tree
from dltoolkit.ingest.link.slices import Slices


@dataclass(frozen=True)
class Flows:
    source: Ints
    target: Ints
    record: Ints  # A row of `records`, which has the category.
    records: Dictionary


def load(db: Connection) -> pa.Table:
    with db.cursor() as cursor:
        return cursor.sql("FROM raw_arrows UNION ALL BY NAME FROM raw_flows").to_arrow_table()


def bind(records: pa.Table, slices: Slices, tree: Tree) -> Flows:
    """A flow with no event at one of its ends links nothing, and is left out."""
    source = target = np.empty(0, np.int64)
    if records.num_rows:
        source, target = (_bind_end(records, end, slices, tree) for end in ("from", "to"))
    bound = np.flatnonzero((source != NONE) & (target != NONE))
    return Flows(source[bound], target[bound], bound, Dictionary(records.select(["category"])))


def _bind_end(records: pa.Table, end: str, slices: Slices, tree: Tree) -> Ints:
    time = from_arrow(records[f"{end}_ns"], fill=0)
    track = _tracks(slices, from_arrow(records[f"{end}_pid"]), from_arrow(records[f"{end}_tid"]))
    # An allocation that happens to share the time is never what the arrow means.
    rows = np.flatnonzero(~slices.have("kind", "memory"))
    tracks, starts = slices.track[rows], slices.start_ns[rows]
    before = take(rows, last_before(tracks, starts, track, time))
    found = climb(tree.parent, slices.end_ns, before, time - 1)

    if end == "to" and (to_next := from_arrow(records["to_next"], fill=False)).any():
        after = last_before(tracks[::-1], -starts[::-1], track[to_next], -time[to_next])
        found[to_next] = take(rows[::-1], after)
    if (known := (ids := from_arrow(records[f"{end}_id"])) != NONE).any():
        found[known] = _find(slices.event_id, ids[known])
    return found


def _tracks(slices: Slices, pid: Ints, tid: Ints) -> Ints:
    count = len(slices.tracks)
    keys = pack(
        np.concatenate([slices.tracks.numbers("pid"), pid]),
        np.concatenate([slices.tracks.numbers("tid"), tid]),
    )
    return _find(keys[:count], keys[count:])


def _find(keys: Ints, wanted: Ints) -> Ints:
    return last_before(keys, np.zeros_like(keys), wanted, np.zeros_like(wanted))
