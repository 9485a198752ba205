"""Warn about records that are well-formed but cannot be right."""

from collections.abc import Iterator

import numpy as np

from dltoolkit.db.arrays import NONE
from dltoolkit.ingest.link.launches import Launches
from dltoolkit.ingest.link.part import Part
from dltoolkit.ingest.link.slices import DEVICE_KINDS

# Neighbours on a stream overlap by microseconds in healthy traces. An event that outlasts
# later ones of its own stream by this much has a wrong duration.
OVERRUN_NS = 1_000_000


_DOUBTS = {
    "Events that never ended, or last over a year": "Their duration is unknown and counts nowhere.",
    "Device events without timing": "They are in `events`, but in no total.",
    "Device events whose correlation id is on several calls": "They were matched by order.",
    "Device events without a correlation id": "They count, but have no launch.",
    "Device events that outlast later work on their own stream": (
        "Their durations are kept as recorded and are probably too long: doubt the totals."
    ),
}


class Doubts:
    def __init__(self) -> None:
        self._counts = np.zeros(len(_DOUBTS) - 1, np.int64)
        self._overrunning: set[int] = set()

    def add(self, part: Part, launches: Launches) -> None:
        slices, parent, own = part.slices, part.tree.parent, part.own
        work = launches.work[own[launches.work]]
        self._counts += [
            np.sum((slices.dur_ns == NONE) & ~slices.untimed & own),
            np.sum(slices.untimed & own),
            np.sum(launches.ambiguous & own[launches.work]),
            np.sum(slices.correlation[work] == NONE) * launches.known,
        ]
        inside = work[parent[work] != NONE]
        around = parent[inside]
        overrun = slices.labels.test("kind", *DEVICE_KINDS)[slices.label[around]]
        overrun &= slices.end_ns[around] - slices.end_ns[inside] > OVERRUN_NS
        overrun &= slices.dur_ns[inside] > 0  # Less than a nanosecond, just before the other.
        self._overrunning.update(slices.event_id[around[overrun]].tolist())

    def messages(self) -> Iterator[str]:
        counts = (*self._counts, len(self._overrunning))
        for count, (what, consequence) in zip(counts, _DOUBTS.items(), strict=True):
            if count:
                yield f"{what}: {count:,}. {consequence}"
