"""A plane's dictionaries: the names of its events and stats."""

import numpy as np

from dltoolkit.db.arrays import NONE, Ints
from dltoolkit.ingest.xplane import messages, stats
from dltoolkit.ingest.xplane.messages import text


class Metadata:
    def __init__(self, encoded: bytes) -> None:
        """`encoded` is the plane without its lines. Raises protobuf's `DecodeError`."""
        plane = messages.Plane.FromString(encoded)
        self.name = text(plane.name)
        self.words = {entry.key: text(entry.value.name) for entry in plane.stat_names}
        self.properties = stats.as_dict(plane.stats[:], self.words)

        events = dict(sorted({entry.key: entry.value for entry in plane.events}.items()))
        self.event_ids = np.fromiter(events, np.int64, len(events))
        self.event_names = [text(e.display_name or e.name) for e in events.values()]
        self.event_stats: list[list[bytes]] = [e.stats[:] for e in events.values()]
        self.long_names = {
            row: text(event.name)
            for row, event in enumerate(events.values())
            if event.name and event.display_name not in (b"", event.name)
        }

    def rows(self, ids: Ints) -> Ints:
        """For each id, its place in the lists of events; `NONE` if the plane does not define it."""
        if not len(self.event_ids):
            return np.full(len(ids), NONE)
        found = np.searchsorted(self.event_ids, ids).clip(max=len(self.event_ids) - 1)
        return np.where(self.event_ids[found] == ids, found, NONE)
