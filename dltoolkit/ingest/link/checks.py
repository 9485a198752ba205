"""Warn about records that are well-formed but cannot be right."""

from collections.abc import Iterator

import numpy as np

from dltoolkit.ingest.arrays import NONE
from dltoolkit.ingest.link.launches import Launches
from dltoolkit.ingest.link.nest import Tree
from dltoolkit.ingest.link.slices import DEVICE_KINDS, Slices

# Neighbours on a stream overlap by microseconds in healthy traces. An event that outlasts
# later ones of its own stream by this much has a wrong duration.
OVERRUN_NS = 1_000_000


def doubts(slices: Slices, tree: Tree, launches: Launches) -> Iterator[str]:
    work = launches.work
    inside = work[tree.parent[work] != NONE]
    around = tree.parent[inside]
    overrun = slices.have("kind", *DEVICE_KINDS)[around]
    overrun &= slices.end_ns[around] - slices.end_ns[inside] > OVERRUN_NS
    overrun &= slices.dur_ns[inside] > 0  # Less than a nanosecond, just before the other.
    anonymous = (slices.correlation[work] == NONE) & (launches.launch != NONE).any()
    for count, what, consequence in (
        (
            np.sum((slices.dur_ns == NONE) & ~slices.untimed),
            "Events that never ended",
            "Their duration is unknown and counts nowhere.",
        ),
        (
            np.sum(slices.untimed),
            "Device events without timing",
            "They are in `events`, but in no total.",
        ),
        (
            np.sum(launches.ambiguous),
            "Device events whose correlation id is on several calls",
            "They were matched by order.",
        ),
        (
            np.sum(anonymous),
            "Device events without a correlation id",
            "They count, but have no launch.",
        ),
        (
            len(np.unique(around[overrun])),
            "Device events that outlast later work on their own stream",
            "Their durations are kept as recorded and are probably too long: doubt the totals.",
        ),
    ):
        if count:
            yield f"{what}: {count:,}. {consequence}"
