"""Products and inverses that are computed again from operands that have not changed."""

import re
from collections.abc import Hashable, Iterator

from dltoolkit.analyses.algebra.bands import Bands
from dltoolkit.analyses.algebra.formula import Formula
from dltoolkit.analyses.algebra.graph import FormulaGraph, Kind, Op
from dltoolkit.analyses.algebra.rewrite import KEPT, Rewrite, costliest, with_backward
from dltoolkit.analyses.algebra.terms import dense_product
from dltoolkit.analyses.algebra.views import View
from dltoolkit.analyses.dataflow import Value

# Two steps are weak proof that nothing ever changes, so a rewrite that holds anyway comes first.
ACROSS_STEPS = 0.4

_FRESH = re.compile("rand|normal|uniform|bernoulli|multinomial|lift_fresh")
_COSTLY: tuple[Kind, ...] = ("product", "inverse")


def find(graph: FormulaGraph, bands: Bands) -> Iterator[Rewrite]:
    earlier = _earlier_twins(graph)
    again = {twin for op, twin in earlier.items() if op.step != twin.step}
    judged = graph.judged(*_COSTLY)
    fixed = {op for op in judged if earlier.get(op, op) in again and not op.gradients}
    twice = {op for op in judged if op in earlier and earlier[op].step == op.step}
    if fixed:
        fixed &= _feeding_what_changes(graph)
    for form, repeated in (("step", twice), ("steps", fixed), ("loop", _invariants(graph))):
        seen: set[Op] = set()
        for op in judged:
            if op in repeated and op not in seen:
                ops = _with_repeated_sources(graph, op, repeated, seen)
                yield _rewrite(Formula(graph, bands, costliest(ops)), form, ops, earlier)


def _rewrite(formula: Formula, form: str, ops: list[Op], earlier: dict[Op, Op]) -> Rewrite:
    op, machine = formula.root, formula.machine
    if op.kind == "inverse":
        written = formula.inverse(op).code
    else:
        written = dense_product(machine, *map(formula.operand, op.inputs)).code
    remains = 1 / _turns(op) if form == "loop" else 0.0
    changed = len(formula.graph.writes[op.out.value[0]]) > 1
    if changed:
        remains += min(machine.passes(2, op.out.size) / machine.of(op), 1 - remains)
    preference = ACROSS_STEPS if form == "steps" else 1
    return Rewrite(
        "repeated-product",
        form,
        op,
        with_backward(ops),
        written,
        KEPT[changed],
        formula.operands,
        remains,
        preference,
        first=earlier.get(op) if form == "step" else None,
    )


def _earlier_twins(graph: FormulaGraph) -> dict[Op, Op]:
    """Number the values, so that equal ones get one number however often they are made."""
    same: dict[Value, Value] = {}
    firsts: dict[Hashable, Op] = {}
    found = {}

    def number(view: View) -> Hashable:
        # A Python number is recorded as a tensor, without its value.
        if view.value[0] in graph.uncertain or (
            view.is_scalar and view.value not in graph.producers
        ):
            return object()
        return view._replace(value=same.get(view.value, view.value), ndim=0)

    for op in graph.ops:
        if op.node.row["opaque"] and (op.node.row["compiled"] or not op.inputs):
            firsts.clear()
        if op.kind == "other" or op.is_backward or not op.outputs or op in graph.overwritten:
            continue
        what: Hashable = (op.kind, op.form, op.band, tuple(op.weights), op.out.dtype, op.scope)
        if op.kind == "pure" or None in op.weights:
            what = (what, op.node.name, op.node.row["arguments"])
        key = (what, op.out.shape, *map(number, [*op.inputs, *op.scalars]))
        twin = firsts.get(key)
        if twin is None and op.kind == "product":
            flipped = [number(view.transposed()) for view in reversed(op.inputs)]
            twin = firsts.get((what, op.out.transposed().shape, *flipped))
        if twin is None:
            firsts[key] = op
            continue
        found[op] = twin
        if firsts.get(key) is twin and op.out[1:4] == twin.out[1:4]:
            same[op.out.value] = twin.out.value
    return found


def _feeding_what_changes(graph: FormulaGraph) -> set[Op]:
    """A step in which nothing ever changes is a benchmark, and is not told to skip itself."""

    def is_new(view: View) -> bool:
        """A batch or a state from before the recording is read in one step; a constant in both."""
        readers = graph.readers.get(view.value)
        if view.is_scalar or view.value in graph.producers or not readers:
            return False
        return readers[0].step == readers[-1].step

    changing: set[Value] = set()
    found: set[Op] = set()
    for op in graph.ops:
        inputs = [*op.inputs, *op.scalars]
        if _FRESH.search(op.node.name) or any(v.value in changing or is_new(v) for v in inputs):
            changing.update(view.value for view in op.outputs)
            found.add(op)
    for op in reversed(graph.ops):
        if any(not found.isdisjoint(graph.readers.get(view.value, [])) for view in op.outputs):
            found.add(op)
    return found


def _invariants(graph: FormulaGraph) -> set[Op]:
    """What a compiled loop computes in every turn from values that it was given."""
    found: set[Op] = set()
    for op in graph.ops:
        if op.scope and op.scope.name == "while" and (op.kind != "other" or not op.inputs):
            sources = (graph.producers.get(view.value) for view in [*op.inputs, *op.scalars])
            steady = all(made and (made.scope is not op.scope or made in found) for made in sources)
            if steady and op.node.name != "parameter":
                found.add(op)
    return {op for op in found if op.kind in _COSTLY and _turns(op) > 1}


def _turns(op: Op) -> float:
    loops = op.scope.row["calls"] if op.scope else 0
    calls = [node.row["calls"] for node in op.costs if node.row["calls"]]
    return float(min(calls) / loops) if calls and loops else 1


def _with_repeated_sources(
    graph: FormulaGraph, last: Op, repeated: set[Op], seen: set[Op]
) -> list[Op]:
    found, pending = [], [last]
    while pending:
        if (op := pending.pop()) in seen:
            continue
        seen.add(op)
        found.append(op)
        made = (graph.producers.get(view.value) for view in op.inputs)
        pending += [source for source in made if source in repeated and source]
    return found
