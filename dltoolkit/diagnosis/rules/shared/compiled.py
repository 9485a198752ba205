"""The XLA programs of a step as one graph, with the time that each kernel takes of that step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import Literal

from dltoolkit.analyses.algebra.nodes import Node
from dltoolkit.analyses.dataflow import Use, load_nodes, load_uses
from dltoolkit.analyses.movement.stacks import Stack, stack_of
from dltoolkit.common.places import Source
from dltoolkit.common.wording import percent
from dltoolkit.db.database import literal
from dltoolkit.diagnosis.account import setting_line
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.store.catalog import Catalog

MAX_HOPS, MAX_FRONT = 4, 16  # Of the search for a neighbour that has a line.

_HOLDERS = ("fusion", "call")
_CALLS = """dataflow_calls JOIN (
    SELECT trace_id, event_id, dur_ns FROM steady(ops)
    UNION ALL SELECT trace_id, event_id, dur_ns FROM steady(device_events)
) USING (trace_id, event_id) WHERE trace_id = {}"""
_FIRST = "SELECT trace_id, rank FROM dataflow_nodes ORDER BY rank, trace_id LIMIT 1"
_LANES = "SELECT max(lanes) FROM rank_pace WHERE rank IS NOT DISTINCT FROM {}"


class Instruction(Node):
    runs = 0.0  # In a step. Only what the profiler saw has any.
    span_ns = 0.0  # Of those runs.
    ns = 0.0  # In a step. Only a kernel has any.

    @property
    def scope(self) -> str:
        return str(self.arguments.get("scope", ""))

    @cached_property
    def stack(self) -> Stack:
        return stack_of(tuple(self.row["stack"] or ())) or ((self.source,) if self.source else ())

    @property
    def is_product(self) -> bool:
        return "lhs_contracting" in self.arguments or self.name == "convolution"

    @property
    def size(self) -> int:
        """Of its largest array."""
        return max((use.size for use in self.reads + self.writes), default=0)

    @cached_property
    def parts(self) -> list["Instruction"]:
        """What is fused into it, or else itself."""
        return [part for child in self.children for part in child.parts] or [self]

    def inside(self) -> Iterator["Instruction"]:
        for child in self.children:
            yield child
            yield from child.inside()


class Compiled:
    """Ranks run the same programs, so these are the first rank's."""

    def __init__(self, run: MeasuredRun, trace_id: str, rank: int | None) -> None:
        self.run, self.rank = run, rank
        self.step_ns: int = max(run.paces[rank]["mean_ns"], 1)
        tables = run.catalog
        nodes = load_nodes(tables, trace_id, "FROM dataflow_nodes ORDER BY node_id", Instruction)
        load_uses(tables, trace_id, "FROM dataflow_uses", nodes)
        self.nodes = list(nodes.values())
        # Operators, without the fusions and calls that only hold them.
        self.operators = [n for n in self.nodes if not n.children or n.name not in _HOLDERS]
        self.parameters = [n for n in self.nodes if n.name == "parameter" and not n.parent]
        self.producers = {use.storage: node for node in self.operators for use in node.writes}
        self._readers: dict[int, list[Instruction]] = defaultdict(list)
        for node in self.operators:
            for use in node.reads:
                self._readers[use.storage].append(node)
        lanes = tables.scalar(_LANES.format(literal(rank))) or 1
        self._calls = _CALLS.format(literal(trace_id))
        sums = f"SELECT node_id, count(*) AS n, sum(dur_ns) AS ns FROM {self._calls} GROUP BY ALL"
        for row in tables.rows(sums):
            node = nodes[row["node_id"]]
            node.runs, node.span_ns = row["n"] / lanes, float(row["ns"] or 0) / lanes
        self.kernels = [n for n in self.nodes if n.runs and not any(i.runs for i in n.inside())]
        # Kernels that run side by side share the time in which anything computes.
        total_ns = sum(node.span_ns for node in self.kernels)
        scale = min(run.cost(rank, "compute", "memory", "communication") / max(total_ns, 1), 1)
        self._weight = scale / lanes
        for node in self.kernels:
            node.ns = node.span_ns * scale

    def share(self, kernels: Iterable[Instruction]) -> float:
        return sum(node.ns for node in kernels) / self.step_ns

    def readers(self, node: Instruction) -> list[Instruction]:
        return [reader for use in node.writes for reader in self._readers[use.storage]]

    def sources(self, node: Instruction) -> list[Instruction]:
        return [self.producers[use.storage] for use in node.reads if use.storage in self.producers]

    def program_of(self, node: Instruction) -> list[Instruction]:
        """The operators that were compiled with this one."""
        return [each for each in self.operators if each.row["region"] == node.row["region"]]

    def region(
        self,
        belongs: Callable[[Instruction], object],
        ends: Callable[[Instruction], object] = lambda _: False,
    ) -> set[Instruction]:
        """These operators, and those that XLA has made of them and left without a scope.

        One without a scope that `ends` the region is not in it.
        """
        found: set[Instruction] = set()
        for node in self.operators:
            is_bare = not node.scope and node.name not in ("result", "parameter", "constant")
            follows = is_bare and not found.isdisjoint(self.sources(node)) and not ends(node)
            if follows or (not is_bare and belongs(node)):
                found.add(node)
        return found

    def only_for(self, reader: Instruction, use: Use) -> set[Instruction]:
        """The operators that nothing needs but this argument."""
        others = {each.storage for each in reader.reads} - {use.storage}
        found = {reader}
        for node in reversed(self.operators):
            is_other = any(each.storage in others for each in node.writes)
            if not is_other and (readers := self.readers(node)) and found.issuperset(readers):
                found.update([node, *node.inside()])
        return found - {reader}

    def kernels_of(self, operators: Collection[Instruction]) -> list[Instruction]:
        """Those that consist mostly of these operators."""
        return [
            kernel
            for kernel in self.kernels
            if 2 * sum(part.size for part in kernel.parts if part in operators)
            > sum(part.size for part in kernel.parts)
        ]

    def line(self, kernel: Instruction) -> Source | None:
        """If XLA has left it none: that of its parts, or the one before and after it."""
        lines = Counter(part.source for part in kernel.parts if part.source)
        if kernel.source or lines:
            return kernel.source or lines.most_common(1)[0][0]
        after = _nearest(kernel.parts[-1], self.readers)
        before = _nearest(kernel.parts[-1], self.sources)
        agreed = [line for line in after if line in before or not before or kernel.name == "copy"]
        return next(iter(agreed), None)

    def setting(self, subject: str) -> Source | None:
        return setting_line(self.run, subject)

    def finding(
        self,
        kernels: Collection[Instruction],
        title: str,
        detail: str,
        fix: str,
        source: Source | None,
        gain: tuple[Literal["model", "bound"], float] | None = None,
    ) -> Finding:
        """`gain` has the part of the kernels' time that the fix saves."""
        ids = sorted(node.row["node_id"] for node in kernels)
        query = (
            f"SELECT (sum(dur_ns) * {self._weight:.6e})::BIGINT AS per_step_ns\n"
            f"FROM {self._calls} AND node_id IN {literal(ids)}"
        )
        evidence = self.run.catalog.rows(query)[0]
        return Finding(
            title=title,
            detail=detail,
            fix=fix,
            source=source,
            saving_ns=round(evidence["per_step_ns"] * gain[1]) if gain else None,
            saving_kind=gain[0] if gain else None,
            evidence=evidence,
            query=query,
        )

    def cost(self, kernels: Iterable[Instruction]) -> str:
        """Such as `80% of the step`. A profiler lengthens kernels, so a time would mislead."""
        whole = "the step" if self.run.has_steps else "the recording"
        return f"{percent(min(self.share(kernels), 1))} of {whole}"


def compiled(run: MeasuredRun) -> Compiled | None:
    """None unless the trace has XLA's programs."""
    return run.catalog.shared(_compiled) if run.is_xla else None


def sizes(use: Use) -> str:
    return "×".join(map(str, use.shape)) or "1"


def _compiled(catalog: Catalog) -> Compiled | None:
    run = MeasuredRun(catalog)
    rows = [row for row in catalog.rows(_FIRST) if row["rank"] in run.paces]
    return Compiled(run, rows[0]["trace_id"], rows[0]["rank"]) if rows else None


def _nearest(node: Instruction, onward: Callable[[Instruction], list[Instruction]]) -> list[Source]:
    """The lines of the first operators in that direction that have any."""
    front = [node]
    for _ in range(MAX_HOPS):
        front = list(dict.fromkeys(each for near in front for each in onward(near)))[:MAX_FRONT]
        if lines := [each.source for each in front if each.source]:
            return lines
    return []
