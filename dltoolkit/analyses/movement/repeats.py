"""Operators that compute a value again: within a step, or in every step.

Each value gets a number, which is the same wherever the same operator had the same inputs.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping

from dltoolkit.analyses.dataflow import Use, Value
from dltoolkit.analyses.movement.case import Case
from dltoolkit.analyses.movement.graph import Node, TensorGraph
from dltoolkit.analyses.movement.stacks import WHOLE, Stack, shared_depth, whole_lines
from dltoolkit.common.places import Source
from dltoolkit.models.costs import op_class
from dltoolkit.models.operators import CONTRACTIONS, NUMBER_DTYPES

MAX_SHARE = 0.9  # A program that does not train, and repeats more, is a benchmark.

_UNKNOWN_CONTENT = ("empty", "lift_fresh", "set_", "resize")

Place = tuple[str, int]


class _Numbering:
    def __init__(self, freed: Collection[int], steady: Collection[Place] | None) -> None:
        """With None for the steady lines, all are."""
        self._freed = freed
        self._steady = steady
        self._count = itertools.count()
        self._known: dict[Hashable, int] = defaultdict(self._count.__next__)
        self._values: dict[Value, int] = {}
        self._latest: dict[int, int] = {}  # By storage.
        self._turns: Counter[Hashable] = Counter()
        self._calls: list[int] = []  # A number for each open call of the user's functions.
        self._stack: Stack = ()

    def of(self, node: Node) -> int:
        if node.phase != "backward" and node.stack != self._stack:
            kept = self._calls[: shared_depth(node.stack, self._stack) + 1]
            self._calls = kept + [next(self._count) for _ in node.stack[len(kept) :]]
            self._stack = node.stack
        is_unknown = any(word in node.name for word in _UNKNOWN_CONTENT)
        if is_unknown or node.opaque or node.is_random:
            number = next(self._count)
        else:
            # A write to a part of a tensor leaves the rest as it was.
            changed = (use for use in node.writes if not use.creates)
            before = tuple(self._latest.get(use.storage, -1 - use.storage) for use in changed)
            inputs = tuple(self._input(node, use) for use in node.reads)
            outputs = tuple((use.view[1:], use.dtype, use.device) for use in node.writes)
            number = self._known[node.name, node.row["arguments"], inputs, before, outputs]
        for place, use in enumerate(node.writes):
            self._values[use.value] = self._latest[use.storage] = self._known[number, place]
        return number

    def _input(self, node: Node, use: Use) -> Hashable:
        if use.value in self._values:
            return self._values[use.value], use.view[1:], use.dtype
        if is_number(use):
            place = node.source and (node.source.file, node.source.line)
            if self._steady is not None and place not in self._steady:
                return next(self._count)
            # A line may hold several numbers, which are the same in each call of its function.
            is_backward = node.phase == "backward"
            visit = node.step, node.stack, () if is_backward else tuple(self._calls[-1:])
            self._turns[visit] += 1
            return node.source, is_backward, self._turns[visit]
        # What no operator made and is then freed may give its address to another such tensor.
        is_unknown = use.storage in self._freed and not use.version
        return next(self._count) if is_unknown else (use.view, use.dtype)


def is_number(use: Use) -> bool:
    return not use.shape and use.dtype in NUMBER_DTYPES and use.device == "cpu"


def find(graph: TensorGraph, steady: Mapping[str, list[int]], taken: set[int]) -> Iterator[Case]:
    """`steady` has the lines whose Python numbers do not change; `taken`, calls that go anyway."""
    nodes = [node for node in graph.nodes.values() if node.writes]
    if graph.is_compiled or not nodes:
        return
    places = {(file, line) for file, lines in steady.items() for line in lines}
    numbers = _numbers(nodes, graph.freed, places)
    trains = any(node.phase == "optimizer" for node in nodes)
    may_be_benchmark = len({node.step for node in nodes}) > 1 and not trains
    if may_be_benchmark and _repeats_itself(
        numbers if places else _numbers(nodes, graph.freed, None)
    ):
        return
    first: dict[int, Node] = {}
    first_in_step: dict[tuple[int, int | None], Node] = {}
    constant, again, carried = set(), {}, {}
    recurring = _recurring(numbers)
    for node, number in numbers.items():
        if node.phase not in ("forward", "input"):
            continue
        earlier = first_in_step.setdefault((number, node.step), node)
        is_old = first.setdefault(number, node).step != node.step
        if is_old and number in recurring and not node.differentiated:
            constant.add(node)
        elif earlier is not node:
            again[node] = earlier
        elif is_old and number not in recurring and not (trains and node.differentiated):
            carried[node] = first[number]
    last = [node for node in nodes if node.step == nodes[-1].step]
    found = _keepable(last, constant | again.keys() | carried.keys())
    found = {node for node in found if not node.is_among(taken)}
    stacks = {node: node.stack for node in last if node.phase != "backward"}
    whole = whole_lines(stacks, found, barred=_on_state(graph, list(stacks), constant) - found)
    whole |= _second_calls(last, {n: e for n, e in (again | carried).items() if n in found})
    groups: dict[tuple[str, Source | None], list[Node]] = defaultdict(list)
    for node in (node for node in last if node in found):
        kind = "constant" if node in constant else "repeated" if node in again else "carried"
        extent = "" if node in whole or kind == "carried" else " part"
        groups[f"result {kind}{extent}", whole.get(node, node.source)].append(node)
    for (kind, source), group in groups.items():
        if all(use.size == 1 for node in group for use in node.reads + node.writes):
            continue  # Such as the 1 with which `backward` begins.
        shared = (n for n in group if n in carried or (n in again and again[n].differentiated))
        backward = graph.backward_of(shared)
        remains = dict.fromkeys(sorted(group, key=lambda node: -node.bytes) + backward, 0.0)
        yield graph.case(kind, str(group[-1].writes[0]), remains, source)
    yield from _backward_passes(graph, {node: numbers[node] for node in last}, taken)


def _on_state(graph: TensorGraph, nodes: list[Node], constant: set[Node]) -> set[Node]:
    """Those of a step that depend on the weights, the batch, chance or an earlier step."""
    found: set[Node] = set()
    for node in (node for node in nodes if node not in constant):
        makers = (maker for use in node.reads if (maker := graph.writers.get(use.value)))
        is_new = node.differentiated or node.is_random or node.phase == "input"
        if is_new or any(m in found or m.step != node.step for m in makers):
            found.add(node)
    return found


def _recurring(numbers: dict[Node, int]) -> set[int]:
    """The values that two steps compute at the same point. Any other goes with the state."""
    turns: Counter[Hashable] = Counter()
    points: Counter[tuple[int, Hashable]] = Counter()
    for node, number in numbers.items():
        turns[node.step, node.stack, node.name] += 1
        points[number, (node.stack, turns[node.step, node.stack, node.name])] += 1
    return {number for (number, _), steps in points.items() if steps > 1}


def _second_calls(nodes: list[Node], earlier: dict[Node, Node]) -> dict[Node, Source]:
    """Where one function was called from two lines, and nearly all its work repeats: the later."""
    calls = {
        node: node.stack[: depth + 1]
        for node, other in earlier.items()
        if (depth := shared_depth(node.stack, other.stack)) < len(node.stack) - 1
        if node.source == other.source
    }
    moved: Counter[tuple[Stack, bool]] = Counter()
    depths = set(map(len, calls.values()))
    for node, depth in itertools.product(nodes, depths):
        if node.phase != "backward" and len(node.stack) > depth:
            moved[node.stack[:depth], node in earlier] += node.bytes
    return {
        node: call[-1]
        for node, call in calls.items()
        if moved[call, True] >= WHOLE * (moved[call, True] + moved[call, False])
    }


def _backward_passes(
    graph: TensorGraph, numbers: dict[Node, int], taken: set[int]
) -> Iterator[Case]:
    """Passes that go back from a result as an earlier one did, to differentiate by another input.

    A product in the backward pass always has the gradient as a factor, so its repeat shows one.
    Other operators may only repeat a part of their formula, which no call of the user's avoids.
    """
    first: dict[int, tuple[Node, Node | None]] = {}
    forward = graph.forward_nodes
    gradients: set[int] = set()
    passes: dict[Node | None, dict[Node, Node]] = defaultdict(dict)
    before = None  # The last operator outside any pass.
    for node, number in numbers.items():
        if node.phase != "backward":
            before = node
            gradients.clear()
            continue
        earlier, before_earlier = first.setdefault(number, (node, before))
        # A higher derivative repeats some products too, but for other operators.
        if earlier is node or forward.get(node.id) is not forward.get(earlier.id):
            continue
        if before_earlier is before and not earlier.differentiated:
            continue
        if op_class(node.name) in CONTRACTIONS or any(u.storage in gradients for u in node.reads):
            gradients.update(use.storage for use in node.writes)
            if not node.is_among(taken):
                is_seed = before and before.name.startswith("aten::ones")
                passes[before if is_seed else None][node] = earlier
    stacks = {node: node.stack for node in numbers if node.phase != "backward"}
    whole = whole_lines(stacks, {seed for seed in passes if seed})
    for seed, repeats in passes.items():
        # The last backward pass goes through both. A further derivative of either one stays.
        shared = (node for node, earlier in repeats.items() if earlier.differentiated)
        behind = graph.backward_of(shared)
        nodes = [*repeats, *(node for node in behind if not node.differentiated)]
        source = whole.get(seed, seed.source) if seed else None
        yield graph.case("gradient repeated", "", dict.fromkeys(nodes, 0.0), source)


def _numbers(
    nodes: list[Node], freed: Collection[int], steady: Collection[Place] | None
) -> dict[Node, int]:
    numbering = _Numbering(freed, steady)
    return {node: numbering.of(node) for node in nodes}


def _repeats_itself(numbers: dict[Node, int]) -> bool:
    """The last step computes hardly anything new."""
    nodes = list(numbers)
    earlier = {number for node, number in numbers.items() if node.step != nodes[-1].step}
    last = [node for node in nodes if node.step == nodes[-1].step]
    repeated = sum(node.bytes for node in last if numbers[node] in earlier)
    return repeated > MAX_SHARE * sum(node.bytes for node in last)


def _keepable(nodes: list[Node], repeats: set[Node]) -> set[Node]:
    """Those whose results new work goes on to read, and does not overwrite."""
    needed: set[int] = set()
    overwritten: set[int] = set()
    kept = set()
    for node in reversed(nodes):
        written = {use.storage for use in node.writes}
        if node not in repeats or not overwritten.isdisjoint(written):
            overwritten |= written
        elif needed.isdisjoint(written) and not node.differentiated:
            continue
        else:
            kept.add(node)
        needed.update(use.storage for use in node.reads)
    return kept
