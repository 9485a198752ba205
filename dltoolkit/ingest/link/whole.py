"""A trace that fits in memory is linked as one part."""

from collections.abc import Iterator
from concurrent.futures import Future
from functools import cached_property

import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import Ints, take
from dltoolkit.ingest.link import flows, tables
from dltoolkit.ingest.link.dictionary import Dictionary
from dltoolkit.ingest.link.flows import Flows
from dltoolkit.ingest.link.nest import nest
from dltoolkit.ingest.link.part import Part
from dltoolkit.ingest.link.slices import Slices
from dltoolkit.ingest.link.threads import Census
from dltoolkit.ingest.writer import Batch


class WholeTrace:
    def __init__(self, slices: Slices, arrows: Future[pa.Table]) -> None:
        self._slices = slices
        self._arrows = arrows
        self._tree = nest(slices)
        self._row_of = np.empty(slices.event_id.max(initial=0) + 1, np.int32)
        self._row_of[slices.event_id] = np.arange(len(slices), dtype=np.int32)
        self._own = np.ones(len(slices), bool)
        self.census = Census(slices.tracks)
        self.census.add(slices, self._own)

    def events(self, ids: Ints) -> Batch:
        rows = self._row_of.take(ids).astype(np.intp)
        parent_id = take(self._slices.event_id, self._tree.parent[rows])
        return tables.event_links(self._slices, rows, parent_id, self._tree.self_ns[rows])

    def flows(self) -> Iterator[Batch]:
        links, ids = self._flows, self._slices.event_id
        categories = Dictionary(self._arrows.result().select(["category"]))
        yield from tables.flows(ids[links.source], ids[links.target], links.record, categories)

    def outline(self, roles: Ints) -> Slices:
        return self._slices

    def parts(self) -> Iterator[Part]:
        yield Part(self._slices, self._tree, self._flows, self._own)

    @cached_property
    def _flows(self) -> Flows:
        return flows.bind(self._arrows.result(), self._slices, self._tree.parent)
