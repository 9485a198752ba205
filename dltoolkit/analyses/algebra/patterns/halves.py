"""Products of which half is known beforehand: with a triangular matrix, and A A'.

Neither framework has an operator for them. The rewrites here were measured to pay on a CPU, from
these sizes on and without a backward pass; they are proposed nowhere else.
"""

from collections.abc import Iterator

from dltoolkit.analyses.algebra.bands import Bands
from dltoolkit.analyses.algebra.formula import Formula
from dltoolkit.analyses.algebra.graph import FormulaGraph
from dltoolkit.analyses.algebra.rewrite import Rewrite, propose
from dltoolkit.analyses.algebra.terms import library

MIN_SIDE = 256
MIN_TRIANGLE = {"torch": 512, "jnp": 1024}
BLOCKS = 4
BLOCKED_REMAINS = 0.68
SYMMETRIC_REMAINS = 0.66


def find(graph: FormulaGraph, bands: Bands) -> Iterator[Rewrite]:
    for op in graph.judged("product"):
        left, right = op.inputs
        plain = op.out.shape[0] == 1 and left.ndim == right.ndim == 2
        if not (plain and op.node.on_host and op.out.dtype in ("float32", "float64")):
            continue
        if op.gradients or min(*left.shape[1:], right.shape[2]) < MIN_SIDE:
            continue
        if left == right.transposed() and not graph.is_xla:
            yield from _symmetric(Formula(graph, bands, op))
        for side in (0, 1):
            low, high = bands.of(op.inputs[side])
            if low >= 0 or high <= 0:
                yield from _triangular(Formula(graph, bands, op), side, lower=high <= 0)


def _symmetric(formula: Formula) -> list[Rewrite]:
    """NumPy sees that both factors are one array, and calls BLAS's `syrk`."""
    op = formula.root
    left, right = (formula.operand(view).code for view in op.inputs)
    written = f"{left} @ {right}"
    rewritten = f"torch.from_numpy({left}.numpy() @ {right}.numpy())"
    cost = formula.machine.of(op) * SYMMETRIC_REMAINS
    return propose(formula, "structured-product", "symmetric", op, written, rewritten, cost)


def _triangular(formula: Formula, side: int, lower: bool) -> list[Rewrite]:
    op, module = formula.root, library(formula.machine)
    _, n, columns = op.inputs[side].shape
    if n != columns or n < MIN_TRIANGLE[module]:
        return []
    left, right = (formula.operand(view).code for view in op.inputs)
    h = -(-n // BLOCKS)
    block, filled = f"i:i + {h}", f":i + {h}" if lower != bool(side) else "i:"
    if side:
        piece = f"{left}[:, {filled}] @ {right}[{filled}, {block}]"
    else:
        piece = f"{left}[{block}, {filled}] @ {right}[{filled}]"
    rewritten = f"{module}.{'hstack' if side else 'vstack'}([{piece} for i in range(0, {n}, {h})])"
    cost = formula.machine.of(op) * BLOCKED_REMAINS
    written = f"{left} @ {right}"
    return propose(formula, "structured-product", "triangular", op, written, rewritten, cost)
