"""(A - H'H)x is Ax - H'(Hx), which never forms the product of two matrices."""

from collections.abc import Iterator

from dltoolkit.analyses.algebra.bands import Bands
from dltoolkit.analyses.algebra.formula import Formula, joined
from dltoolkit.analyses.algebra.graph import FormulaGraph
from dltoolkit.analyses.algebra.plans import cheapest
from dltoolkit.analyses.algebra.rewrite import Rewrite, costliest, propose
from dltoolkit.analyses.algebra.terms import dense_product, total

MAX_SUMMANDS = 8


def find(graph: FormulaGraph, bands: Bands) -> Iterator[Rewrite]:
    for root in graph.judged("product"):
        for side in (0, 1):
            made = graph.producers.get(root.inputs[side].value)
            if made and made.kind == "sum":
                yield from _expand(Formula(graph, bands, root, uses_identity=True), side)


def _expand(formula: Formula, side: int) -> list[Rewrite]:
    machine, sides = formula.machine, formula.sides(formula.root)
    summands = formula.summands(sides[side][0])
    if not 2 <= len(summands) <= MAX_SUMMANDS or any(view.is_broadcast for _, view in summands):
        return []
    if not any(formula.product_behind(view) for _, view in summands):
        return []
    chains = [(weight, formula.factors(view, sides[side][1])) for weight, view in summands]
    other = formula.operand(*sides[1 - side])
    bracket = total(machine, [(weight, chain.written) for weight, chain in chains])
    written = dense_product(machine, *((other, bracket) if side else (bracket, other)))
    rows = [
        (joined(weight, chain.weight), (other, *chain.factors) if side else (*chain.factors, other))
        for weight, chain in chains
    ]
    best = total(machine, [(weight, cheapest(machine, row)) for weight, row in rows])
    blamed = costliest(formula.ops)
    return propose(formula, "common-factor", "expand", blamed, written.code, best.code, best.cost)
