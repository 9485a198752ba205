"""Spool the counter samples of track events: their own, and those that ride on slices."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dltoolkit.db.arrays import Ints
from dltoolkit.ingest.perfetto.columns import groups, mapped, place_in_row
from dltoolkit.ingest.perfetto.events import Events
from dltoolkit.ingest.perfetto.legacy import delta_or_absolute
from dltoolkit.ingest.perfetto.sequences import Batch
from dltoolkit.ingest.perfetto.spool import Phase, Spool
from dltoolkit.ingest.perfetto.tracks import Lane, Tracks

# The name, the two fields and the multiplier of each counter that a legacy event can carry.
_THREAD_COUNTERS = (
    ("thread_time", "thread_time_delta_us", "thread_time_absolute_us", 1000.0),
    (
        "thread_instruction_count",
        "thread_instruction_count_delta",
        "thread_instruction_count_absolute",
        1.0,
    ),
)


def spool_counters(batch: Batch, events: Events, tracks: Tracks, spool: Spool) -> None:
    def add(rows: Ints, lanes: Ints, values: Any) -> None:
        timed = events.timed[rows]
        clock, ts = events.clock[rows[timed]], events.time_ns[rows[timed]]
        spool.add("samples", lane=lanes[timed], clock=clock, ts=ts, value=values[timed])

    rows, uuids, values = (np.concatenate(c) for c in zip(*_written(batch, events), strict=True))
    order = np.argsort(rows, kind="stable")
    rows, uuids, values = rows[order], uuids[order], values[order]
    for (uuid,), some in groups(uuids):
        if tracks[uuid].incremental:
            values[some] = batch.accumulate(uuid, events.state[rows[some]], values[some])
        values[some] *= tracks[uuid].multiplier
    add(rows, mapped(lambda uuid: tracks.lane(Lane(uuid)), uuids), values)

    for name, delta, absolute, multiplier in _THREAD_COUNTERS:

        def lane(index: int, uuid: int, name: str = name) -> int:
            pid = tracks.pid(uuid) or (batch.states[index].thread or (0, 0))[0]
            return tracks.lane(Lane(pid=pid, name=name))

        rows, readings = delta_or_absolute(batch, events, delta, absolute)
        add(rows, mapped(lane, events.state[rows], events.uuid[rows]), readings * multiplier)


def _written(batch: Batch, events: Events) -> Iterator[tuple[Ints, Ints, Any]]:
    """The row, track and value of samples."""
    messages = events.messages
    rows = np.flatnonzero(events.phase == Phase.COUNTER)
    doubles = messages.number("double_counter_value")[rows].view(np.float64)
    integers = messages.number("counter_value")[rows]
    is_double = messages.has("double_counter_value")[rows]
    yield rows, events.uuid[rows], np.where(is_double, doubles, integers)

    for kind in ("counter", "double_counter"):
        rows, bits = messages.numbers(f"extra_{kind}_values")
        values = bits.astype(np.float64) if kind == "counter" else bits.view(np.float64)
        uuids = _extra_tracks(batch, events, kind, rows)
        batch.losses.lose("Counter values without a track that were left out", np.sum(uuids == 0))
        yield rows[uuids != 0], uuids[uuids != 0], values[uuids != 0]


def _extra_tracks(batch: Batch, events: Events, kind: str, rows: Ints) -> Ints:
    """The nth value is for the nth track that its event lists, or else its sequence's defaults."""

    def default(index: int, place: int) -> int:
        listed: tuple[int, ...] = getattr(batch.states[index], f"{kind}_tracks")
        return listed[place] if place < len(listed) else 0

    place = place_in_row(rows)
    owners, listed = events.messages.numbers(f"extra_{kind}_track_uuids")
    first, stop = (np.searchsorted(owners, rows, side) for side in ("left", "right"))
    own = np.append(listed, 0)[np.where(first + place < stop, first + place, -1)]
    return np.where(first < stop, own, mapped(default, events.state[rows], place))
