"""Give each operator call its modelled FLOPs and bytes, computed once for each signature."""

import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import NONE, Ints, coded, nullable, strings, take
from dltoolkit.ingest.link.intervals import outermost
from dltoolkit.ingest.link.nest import Tree
from dltoolkit.ingest.link.slices import SIGNATURE, Slices
from dltoolkit.models import costs

_LARGEST = 2**62


class Costs:
    """The outermost operator that has a model carries the cost of everything inside it."""

    def __init__(self, s: Slices, tree: Tree) -> None:
        self._s = s
        self._names = s.labels.table["name"]
        labels = np.flatnonzero(s.labels.test("kind", "op"))
        names = self._names.take(nullable(labels)).to_pylist()
        self._class = np.full(len(s.labels), NONE, np.int32)
        self._class[labels], self._classes = _encode([costs.op_class(n or "") for n in names])
        self.carrier = outermost(tree.parent, (self._class != NONE).take(s.label))
        self._known: dict[int, costs.Cost] = {}

    def columns(self, rows: Ints) -> dict[str, pa.Array]:
        s = self._s
        carries = self.carrier[rows] == rows
        own = rows[carries]
        keys = s.label[own].astype(np.int64) * len(s.shapes) + s.shape[own]
        distinct, places = np.unique(keys, return_inverse=True)
        found = self._model(distinct)
        place = np.full(len(rows), NONE)
        place[carries] = places
        dtypes, words = _encode([cost.dtype for cost in found])
        return {
            "op_class": coded(np.where(carries, self._class[s.label[rows]], NONE), self._classes),
            "cost_id": nullable(take(s.event_id, self.carrier[rows])),
            "flops": nullable(take(_counts([cost.flops for cost in found]), place)),
            "bytes": nullable(take(_counts([cost.bytes for cost in found]), place)),
            "dtype": coded(take(dtypes, place), words),
        }

    def _model(self, keys: Ints) -> list[costs.Cost]:
        new = np.array([key for key in keys.tolist() if key not in self._known], np.int64)
        labels, shapes = np.divmod(new, max(len(self._s.shapes), 1))
        columns = [self._names.take(nullable(labels))]
        columns += [self._s.shapes.table[name].take(nullable(shapes)) for name in SIGNATURE]
        signatures = zip(*(column.to_pylist() for column in columns), strict=True)
        for key, signature in zip(new.tolist(), signatures, strict=True):
            self._known[key] = costs.cost_of(*signature)
        return [self._known[key] for key in keys.tolist()]


def _encode(values: list[str | None]) -> tuple[Ints, pa.Array]:
    words = sorted(set(filter(None, values)))
    codes = [words.index(value) if value else NONE for value in values]
    return np.array(codes, np.int32), strings(words)


def _counts(values: list[float | None]) -> Ints:
    usable = (round(v) if v is not None and 0 <= v < _LARGEST else NONE for v in values)
    return np.fromiter(usable, np.int64, len(values))
