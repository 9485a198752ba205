"""The events of other periods that a period's own need in order to be linked."""

import numpy as np

from dltoolkit.db.arrays import NONE, Ints
from dltoolkit.ingest.link.disk_columns import DiskColumns


class Partners:
    """Grows a set of event ids until every link stays inside it, or it holds `limit` of them."""

    def __init__(self, disk: DiskColumns, ids: Ints, start_ns: int, limit: int) -> None:
        self._disk = disk
        self._start_ns = start_ns
        self._limit = limit
        self.ids = ids = distinct(ids)
        self.complete = True

        # Launches and their device events; then the forward operator of each backward node, which
        # for a higher derivative is inside a backward node itself.
        added = self._add(disk.among("correlation", _keys(self._column(ids, "correlation"))))
        added = np.concatenate([ids, added])
        while len(added):
            added = np.concatenate([added, self._add_ancestors(added)])
            sequence, backward = disk.get(added, ["sequence", "backward"]).values()
            added = self._add(disk.among("sequence", _keys(sequence[backward])))

    def _column(self, ids: Ints, name: str) -> Ints:
        return self._disk.get(ids, [name])[name]

    def _add(self, ids: Ints) -> Ints:
        """Returns those that are new. Where they are too many, the nearest in time are kept."""
        new = ids[~self._known(ids)]
        if len(new) > (room := max(self._limit - len(self.ids), 0)):
            self.complete = False
            distance = np.abs(self._column(new, "start_ns").astype(float) - self._start_ns)
            new = new[np.argsort(distance)[:room]]
        if len(new):
            self.ids = np.sort(np.concatenate([self.ids, new]), kind="stable")
        return new

    def _add_ancestors(self, ids: Ints) -> Ints:
        found: Ints = np.empty(0, np.int64)
        while len(ids):
            parents = _keys(self._column(ids, "parent_id"))
            ids = parents[~self._known(parents) & ~np.isin(parents, found)]
            found = np.concatenate([found, ids])
        self.ids = np.sort(np.concatenate([self.ids, found]), kind="stable")
        return found

    def _known(self, ids: Ints) -> np.typing.NDArray[np.bool_]:
        return np.equal(self.ids.take(np.searchsorted(self.ids, ids), mode="clip"), ids)


def distinct(values: Ints) -> Ints:
    """In order. Sorting is the fastest way for values that are nearly in order already."""
    values = np.sort(values, kind="stable")
    return values.compress(np.diff(values, prepend=values[:1] - 1) != 0)


def _keys(values: Ints) -> Ints:
    return distinct(values[values != NONE])
