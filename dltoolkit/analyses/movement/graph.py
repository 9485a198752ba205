"""PyTorch's top-level operators and the values between them, as objects."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from dltoolkit.analyses.movement.case import Call, Case
from dltoolkit.common.places import Source, source_of
from dltoolkit.store.analysis import Tables

Value = tuple[int, int]  # A storage and its version.

_TOP = "(FROM dataflow_nodes WHERE top_level AND region IS NULL)"

# An operator that autograd goes back through is needed, even if nothing reads its result.
_NODES = f"""
WITH timed AS (
    SELECT node_id, list((event_id, step)) AS timed FROM dataflow_calls
    SEMI JOIN {_TOP} USING (node_id) GROUP BY ALL
), placed AS (
    SELECT top_id, c.event_id, n.step, top_level
    FROM dataflow_nodes n JOIN dataflow_calls c USING (node_id) WHERE region IS NULL
), links AS (
    SELECT f.top_id AS node_id, list(DISTINCT b.top_id) FILTER (b.top_level) AS backward
    FROM ops o JOIN placed f ON f.event_id = o.forward_id
    LEFT JOIN placed b ON b.event_id = o.event_id
        AND b.step IS NOT DISTINCT FROM f.step
    GROUP BY ALL)
SELECT rank, node_id, name, step, phase, opaque OR compiled AS opaque, compiled, time_ns,
    source_file, source_line, source_function, source_exact, timed, backward,
    try_cast(arguments ->> 'exponent' AS DOUBLE) AS exponent,
    links.node_id IS NOT NULL AS differentiated
FROM {_TOP} LEFT JOIN timed USING (node_id) LEFT JOIN links USING (node_id)
ORDER BY node_id"""

_USES = f"""
SELECT node_id, access = 'write' AS writes, storage_id, version, creates, shape, strides,
    storage_offset, dtype, device, bytes
FROM dataflow_uses SEMI JOIN {_TOP} USING (node_id) WHERE access IN ('read', 'write')
ORDER BY node_id, position, item"""


class Use(NamedTuple):
    storage: int
    version: int
    creates: bool
    shape: list[int]
    strides: list[int] | None
    offset: int
    dtype: str
    device: str
    bytes: int

    @property
    def value(self) -> Value:
        return self.storage, self.version

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """One past its last element in the storage."""
        if self.strides is None:
            return self.offset + self.size
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum((size - 1) * step for size, step in steps)

    @property
    def view(self) -> tuple[object, ...]:
        return self.value, self.offset, tuple(self.shape), tuple(self.strides or ())

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(eq=False)
class Node:
    id: int
    name: str
    step: int | None
    phase: str | None
    source: Source | None
    opaque: bool
    compiled: bool
    differentiated: bool
    time_ns: int
    timed: list[tuple[int, int | None]]  # The calls that it stands for, and their steps.
    backward: list[int]
    exponent: float | None
    reads: list[Use] = field(default_factory=list)
    writes: list[Use] = field(default_factory=list)

    @cached_property
    def bytes(self) -> int:
        return sum({use.view: use.bytes for use in self.reads + self.writes}.values())


@dataclass
class TensorGraph:
    trace_id: str
    rank: int | None
    nodes: dict[int, Node] = field(default_factory=dict)  # In order.
    readers: dict[Value, list[Node]] = field(default_factory=lambda: defaultdict(list))
    last_version: dict[int, int] = field(default_factory=dict)

    def changes_later(self, use: Use) -> bool:
        return self.last_version[use.storage] > use.version

    def case(
        self, kind: str, subject: str, remains: Mapping[Node, float], site: Node, kept: float = 0.0
    ) -> Case:
        """`remains` is the share of each node's time that stays, and `kept` that of all bytes."""
        calls = [
            Call(event_id, step, node.time_ns, share, node.bytes * (1 - kept))
            for node, share in remains.items()
            for event_id, step in node.timed
        ]
        names = [node.name for node in remains]
        return Case(self.trace_id, self.rank, kind, site.source, subject, names, calls)


def load(tables: Tables, trace_id: str) -> TensorGraph:
    rows = tables.rows_of(trace_id, _NODES)
    graph = TensorGraph(trace_id, rows[0]["rank"])
    for row in rows:
        graph.nodes[row["node_id"]] = Node(
            row["node_id"],
            row["name"],
            row["step"],
            row["phase"],
            source_of(row),
            row["opaque"],
            row["compiled"],
            row["differentiated"],
            row["time_ns"] or 0,
            row["timed"] or [],
            row["backward"] or [],
            row["exponent"],
        )
    for row in tables.rows_of(trace_id, _USES):
        node_id, writes, *columns = row.values()
        node, use = graph.nodes[node_id], Use(*columns)
        graph.last_version[use.storage] = max(use.version, graph.last_version.get(use.storage, 0))
        (node.writes if writes else node.reads).append(use)
        if not writes and node not in graph.readers[use.value][-1:]:
            graph.readers[use.value].append(node)
    return graph
