"""Linear algebra as a graph that is the same for every framework.

Copies and casts are not in it: whoever reads a copy is shown reading the original.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from dltoolkit.analyses.algebra.nodes import Node
from dltoolkit.analyses.algebra.views import View, pull_back
from dltoolkit.analyses.dataflow import Value

Kind = Literal[
    "product",  # Of two matrices.
    "inverse",
    "sum",  # Of inputs in the result's shape, each times its weight. Scaling is a sum of one.
    "multiply",  # Element by element.
    "band",  # The input, if any, with zeros outside `Op.band`.
    "take",  # Reads a part of its input.
    "pure",  # Another function of its inputs alone.
    "other",
]
Band = tuple[float, float]  # The first and last diagonal that can hold anything. 1 is above 0.


@dataclass(eq=False)
class Op:
    kind: Kind
    node: Node
    inputs: list[View]
    outputs: list[View]
    costs: dict[Node, float]  # The timed nodes that do it, and its share of each.
    weights: Sequence[float | None] = ()  # None is a factor whose value is not recorded.
    band: Band | None = None
    form: str = ""  # Which of several operators of its kind it is.
    layer: bool = False  # It is a layer of a network, whose author means to keep it apart.
    scope: Node | None = None  # The compiled loop or branch that it is in.
    index: int = 0
    has_product: bool = False  # It is one, or a sum with one or with an inverse in it.
    scalars: list[View] = field(default_factory=list)
    # The backward products that give the gradient of each input.
    gradients: dict[int, "Op"] = field(default_factory=dict)

    @property
    def out(self) -> View:
        return self.outputs[0]

    @cached_property
    def views_of(self) -> dict[Value, list[View]]:
        """Its inputs by value, once it is in the graph. A `stack` may have thousands."""
        found: dict[Value, list[View]] = {}
        for view in self.inputs:
            found.setdefault(view.value, []).append(view)
        return found

    @property
    def step(self) -> int | None:
        step: int | None = self.node.row["step"]
        return step

    @property
    def is_backward(self) -> bool:
        return bool(self.node.row["phase"] == "backward")

    @property
    def time_ns(self) -> float:
        """Of one call."""
        return sum(share * (node.row["time_ns"] or 0) for node, share in self.costs.items())

    @property
    def volume(self) -> int:
        """Multiplications of a product, or of one with an inverse's shape."""
        return self.out.size * self.inputs[0].shape[-1]


class FormulaGraph:
    def __init__(self, is_xla: bool, step: int | None) -> None:
        self.is_xla = is_xla
        self.step = step
        self.ops: list[Op] = []
        self.producers: dict[Value, Op] = {}
        self.readers: dict[Value, list[Op]] = defaultdict(list)  # Outside the backward pass.
        self.writes: dict[int, list[int]] = defaultdict(list)  # `Op.index`, by storage.
        self.latest: dict[int, View] = {}  # Each storage as it was made, in its newest version.
        self.overwritten: dict[Op, View] = {}  # What an operator wrote only a part of.
        # Storages of which equal views may differ: they are also seen conjugated, or by NumPy.
        self.uncertain: set[int] = set()
        self._copies: dict[Value, Op] = {}
        self._used_copies: set[Value] = set()

    def judged(self, *kinds: Kind) -> list[Op]:
        """The operators that the user wrote, last first. Autograd's are not theirs to change."""
        return [
            op
            for op in reversed(self.ops)
            if op.kind in kinds and op.step == self.step and not op.is_backward
        ]

    def add(self, op: Op) -> Op:
        op.index = len(self.ops)
        op.inputs = [self.original(view) for view in op.inputs]
        op.scalars = [self.original(view) for view in op.scalars]
        summands = (self.producers.get(view.value) for view in op.inputs if op.kind == "sum")
        op.has_product = op.kind == "product" or any(
            made.has_product or made.kind == "inverse" for made in summands if made
        )
        self.ops.append(op)
        read = [*op.inputs, *op.scalars]
        for view in op.outputs:
            storage = view.value[0]
            before = self.latest.get(storage)
            if before and before.value != view.value and before.size > view.size:
                read.append(before)
                self.overwritten[op] = before
            self.latest[storage] = (before or view)._replace(value=view.value)
            self.producers[view.value] = op
            self.writes[storage].append(op.index)
        for view in read if not op.is_backward else []:
            self._read(view, op)
        return op

    def copy(self, op: Op, source: View) -> None:
        """`source` has the shape of the operator's result."""
        source, result = self.original(source), op.out
        if source.dtype != result.dtype:
            source = source._replace(dtype=result.dtype, casts=(*source.casts, result.dtype))
        op.inputs, op.index = [source], len(self.ops)
        self._copies[result.value] = self.producers[result.value] = op
        self.latest[result.value[0]] = result

    def original(self, view: View) -> View:
        if view.value not in self._copies:
            return view
        self._used_copies.add(view.value)
        copy = self._copies[view.value]
        return pull_back(view, copy.out, copy.inputs[0]) or view

    def finish(self) -> None:
        """A copy that nothing was seen to read was made for someone."""
        for value, copy in self._copies.items():
            if value not in self._used_copies and not copy.is_backward:
                self._read(copy.inputs[0], copy)
        self._find_gradients()

    def _read(self, view: View, op: Op) -> None:
        self.readers[view.value].append(op)
        while view.value in self._copies:  # The view could not be followed through this copy.
            copy = self._copies[view.value]
            view = copy.inputs[0]
            self.readers[view.value].append(copy)

    def _find_gradients(self) -> None:
        """The gradient of one factor is a product of the same size and line that reads the other.
        An inverse's takes two that read its result."""
        backward: dict[object, list[Op]] = defaultdict(list)
        for op in self.ops:
            if op.kind == "product" and op.is_backward:
                for view in op.inputs:
                    backward[op.node.source, op.step, op.volume, view.value].append(op)
        taken: set[Op] = set()
        for op in reversed(self.ops):
            if op.kind in ("product", "inverse") and not op.is_backward:
                needed = op.inputs[::-1] if op.kind == "product" else [op.out, op.out]
                for side, view in enumerate(needed):
                    found = backward.get((op.node.source, op.step, op.volume, view.value), [])
                    while found and found[-1] in taken:
                        found.pop()
                    if found:
                        op.gradients[side] = found[-1]
                        taken.add(found[-1])


def multiplication(graph: FormulaGraph, op: Op, divides: bool) -> None:
    """Make an element-wise product a scaling, if a factor is one number."""
    left, right = map(graph.original, op.inputs)
    if right.is_scalar or (left.is_scalar and not divides):
        scaled, scalar = (left, right) if right.is_scalar else (right, left)
        op.kind, op.inputs, op.scalars, op.weights = "sum", [scaled], [scalar], [None]
    else:
        op.kind = "pure" if divides else "multiply"


def add_product(
    graph: FormulaGraph, op: Op, addend: View | None, weights: list[float | None]
) -> None:
    """A product that is scaled or added to in the same call is two operators."""
    if addend is None and weights == [1]:
        graph.add(op)
        return
    result = op.out
    op.outputs = [result._replace(value=(-1 - len(graph.ops), 0))]
    graph.add(op)
    inputs = [op.out] if addend is None else [addend, op.out]
    graph.add(Op("sum", op.node, inputs, [result], {}, weights, scope=op.scope))


def are_matrices(left: View, right: View, out: View) -> bool:
    """Whether these can be the factors and the result of a product."""
    if not out.size:
        return False
    return left.shape[2] == right.shape[1] > 0 and out.shape[1:] == (left.shape[1], right.shape[2])
