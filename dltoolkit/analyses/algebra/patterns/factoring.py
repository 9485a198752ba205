"""AB + AC is A(B + C)."""

from collections import defaultdict
from collections.abc import Iterator

from dltoolkit.analyses.algebra.bands import Bands
from dltoolkit.analyses.algebra.formula import Formula
from dltoolkit.analyses.algebra.graph import FormulaGraph, Op
from dltoolkit.analyses.algebra.rewrite import Rewrite, propose
from dltoolkit.analyses.algebra.terms import Term, dense_product, total
from dltoolkit.analyses.algebra.views import View

Summand = tuple[str, Op, list[tuple[View, bool]]]  # A weight, a product and its factors.

MAX_SHOWN = 4  # Terms of a longer sum, such as a loop makes, are left out of the code.


def find(graph: FormulaGraph, bands: Bands) -> Iterator[Rewrite]:
    seen: set[Op] = set()
    for root in graph.judged("sum"):
        if root in seen or len(root.inputs) < 2 or not (whole := _as_products_have_it(graph, root)):
            continue
        tree = Formula(graph, bands, root)
        shared: dict[tuple[int, View], list[Summand]] = defaultdict(list)
        for outer, part in tree.parts_of(root, whole):
            for weight, view in tree.summands(part, outer):
                if behind := tree.product_behind(view):
                    sides = tree.sides(*behind)
                    for side in (0, 1):
                        shared[side, sides[side][0]].append((weight, behind[0], sides))
        seen.update(tree.ops)
        for (side, common), summands in shared.items():
            if len(summands) > 1 and common.value[0] not in graph.uncertain:
                yield from _factor(Formula(graph, bands, root), side, summands)


def _as_products_have_it(graph: FormulaGraph, root: Op) -> View | None:
    """The result as a matrix. A product may have folded a batch into its rows."""
    axes = range(len(root.out.shape))
    pending, visits = [root], 0
    while pending and visits < 16:
        visits += 1
        for view in pending.pop(0).inputs:
            op = graph.producers.get(view.value)
            if op and op.kind == "product" and op.out.size == root.out.size:
                folded = op.out.shape[0] == 1 and len(axes) > 2
                return root.out.matrix([], axes[:-1], axes[-1:]) if folded else root.out.as_matrix()
            if op and op.kind == "sum":
                pending.append(op)
    return None


def _factor(formula: Formula, side: int, summands: list[Summand]) -> list[Rewrite]:
    """The additions stay, as many as before, so only a change in their size is priced."""
    machine = formula.machine

    def combined(summands: list[Summand]) -> tuple[Term, Term]:
        pairs = [(w, [formula.operand(*found) for found in sides]) for w, _, sides in summands]
        factors = list(pairs[0][1])
        factors[1 - side] = total(machine, [(w, terms[1 - side]) for w, terms in pairs])
        written = total(machine, [(w, dense_product(machine, *terms)) for w, terms in pairs])
        return written, dense_product(machine, factors[0], factors[1])

    written, rewritten = combined(summands)
    formula.ops[:] = [op for _, op, _ in summands]
    additions = (len(summands) - 1) * machine.passes(3, written.size)
    cost = max(rewritten.cost - additions, machine.of(formula.ops[0]))
    before, after = written.code, rewritten.code
    if len(summands) > MAX_SHOWN:
        written, rewritten = combined(summands[:2])
        bracket = rewritten.code.index(")")
        before = f"{written.code} + ..."
        after = f"{rewritten.code[:bracket]} + ...{rewritten.code[bracket:]}"
    return propose(formula, "common-factor", "factor", formula.root, before, after, cost)
