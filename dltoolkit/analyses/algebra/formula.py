"""One expression of the graph, read from its result back to operands that must stay as they are."""

import bisect
import itertools
from dataclasses import dataclass, field

from dltoolkit.analyses.algebra.bands import Bands
from dltoolkit.analyses.algebra.costs import machine_of
from dltoolkit.analyses.algebra.graph import FormulaGraph, Kind, Op
from dltoolkit.analyses.algebra.plans import multiply
from dltoolkit.analyses.algebra.terms import NAME, Term, dense_product, library, total, transpose
from dltoolkit.analyses.algebra.views import View, is_transpose, pull_back

MAX_FACTORS = 24
MAX_DIAGONALS = 5
MIN_BANDED = 16  # Rows.


@dataclass
class Chain:
    written: Term
    factors: list[Term]
    in_place: Term  # With the brackets as they are written, and each product at its cheapest.
    weight: str = "+"  # As in `terms.total`.


@dataclass
class Formula:
    graph: FormulaGraph
    bands: Bands
    root: Op
    ops: list[Op] = field(default_factory=list)  # Those that a rewrite replaces.
    operands: dict[View, str] = field(default_factory=dict)
    builders: list[Op] = field(default_factory=list)  # Replaced too, if a structure is used.
    uses_identity: bool = False

    def __post_init__(self) -> None:
        self.machine = machine_of(self.root, self.graph.is_xla)
        self._scalars = (f"c{n}" if n > 1 else "c" for n in itertools.count(1))
        self._named = (itertools.count(), itertools.count())  # Matrices and vectors.
        self.ops.append(self.root)

    def private(self, view: View, *kinds: Kind) -> Op | None:
        """The operator that made this, if it is of such a kind and made it for one reader."""
        op, root = self.graph.producers.get(view.value), self.root
        if not op or op.kind not in kinds or len(self.graph.readers[view.value]) != 1:
            return None
        if op.is_backward or (op.step, op.scope) != (root.step, root.scope):
            return None
        # One linear layer after another is a choice of model, as in a low-rank adapter.
        stacked = root.layer and not self.graph.is_xla
        if op.layer and (stacked or op.node.row["module"] != root.node.row["module"]):
            return None
        return op if op.out.value == view.value and op.out.size == view.size else None

    def sides(self, product: Op, transposed: bool = False) -> list[tuple[View, bool]]:
        """Its factors, and whether each is trained."""
        found = [(view, side in product.gradients) for side, view in enumerate(product.inputs)]
        return [(v.transposed(), t) for v, t in reversed(found)] if transposed else found

    def product_behind(self, view: View) -> tuple[Op, bool] | None:
        """The private product that this is all of, and whether it is its transpose."""
        op = self.private(view, "product")
        transposed = is_transpose(view, op.out) if op else None
        return None if op is None or transposed is None else (op, transposed)

    def summands(self, view: View, weight: str = "+") -> list[tuple[str, View]]:
        """The matrix as a sum, through all private sums. Those become part of the formula."""
        found, pending = [], [(weight, view)]
        while pending:
            weight, view = pending.pop()
            op = self.private(view, "sum")
            if op and op.has_product and (parts := self.parts_of(op, view, weight)):
                self.ops.append(op)
                pending += reversed(parts)
            else:
                found.append((weight, view))
        return found

    def parts_of(self, op: Op, view: View, weight: str = "+") -> list[tuple[str, View]]:
        views = [part for source in op.inputs if (part := pull_back(view, op.out, source))]
        if len(views) < len(op.inputs):
            return []
        weights = [
            joined(weight, f"+{next(self._scalars)} * " if w is None else "+" if w > 0 else "-")
            for w in op.weights
        ]
        return list(zip(weights, views, strict=True))

    def chain(self, product: Op, transposed: bool = False) -> Chain:
        left, right = (self.factors(*side) for side in self.sides(product, transposed))
        written = dense_product(self.machine, left.written, right.written)
        if transposed:
            own = (side.written.transposed() for side in (right, left))
            code = dense_product(self.machine, *own).transposed().code
            written = written._replace(code=code, binds=NAME)
        in_place = multiply(self.machine, left.in_place, right.in_place)
        return Chain(
            written, left.factors + right.factors, in_place, joined(left.weight, right.weight)
        )

    def factors(self, view: View, trained: bool) -> Chain:
        """The matrix as a product, through all private products and scalings."""
        if len(self.ops) < MAX_FACTORS:
            if behind := self.product_behind(view):
                self.ops.append(behind[0])
                return self.chain(*behind)
            op = self.private(view, "sum")
            if op and len(op.inputs) == 1 and op.has_product:
                for weight, part in self.parts_of(op, view):
                    self.ops.append(op)
                    inner = self.factors(part, trained)
                    written = total(self.machine, [(weight, inner.written)])
                    return Chain(
                        written, inner.factors, inner.in_place, joined(weight, inner.weight)
                    )
        term = self._inverse(view, trained) or self._banded(view, trained)
        term = term or self.operand(view, trained)
        return Chain(term, [term], term)

    def operand(self, view: View, trained: bool = False) -> Term:
        """A named term. The name stands for the matrix as it was made, or else as it is stored."""
        made = self.graph.producers.get(view.value)
        whole = made.out.as_matrix() if made and made.outputs else None
        transposed = is_transpose(view, whole) if whole else None
        if view.ndim < 2:
            transposed = view.shape[2] > 1
        elif transposed is None or 1 in view.shape[1:]:
            transposed = 0 < view.strides[1] < view.strides[2]
        code = self.name(view.transposed() if transposed else view)
        code = transpose(code, view.ndim) if transposed else code
        return Term(code, view.shape[0], view.shape[1], view.shape[2], view.ndim, trained)

    def name(self, view: View) -> str:
        if view not in self.operands:
            letters = "xyzuvw" if view.ndim < 2 else "ABCDEGHKLM"
            turn, letter = divmod(next(self._named[view.ndim < 2]), len(letters))
            self.operands[view] = f"{letters[letter]}{turn + 1 if turn else ''}"
        return self.operands[view]

    def inverse(self, op: Op, transposed: bool = False) -> Term:
        given = op.inputs[0].transposed() if transposed and not op.form else op.inputs[0]
        matrix, (low, high) = self.operand(given, bool(op.gradients)), self.bands.of(given)
        function = "cholesky_inverse" if op.form else "linalg.inv"
        return matrix._replace(
            code=f"{library(self.machine)}.{function}({matrix.code})",
            special=op.form or ("lower" if high <= 0 else "upper" if low >= 0 else "general"),
            parts=((0, matrix.code),),
            making=sum(map(self.machine.of, [op, *op.gradients.values()])),
        )

    def _inverse(self, view: View, trained: bool) -> Term | None:
        op = self.private(view, "inverse")
        if op is None or (transposed := is_transpose(view, op.out)) is None:
            return None
        self.ops.append(op)
        is_diagonal = not op.form and self.bands.of(op.inputs[0]) == (0, 0)
        if is_diagonal and (diagonal := self._banded(op.inputs[0], trained)) and diagonal.parts:
            return diagonal._replace(
                code=f"{library(self.machine)}.linalg.inv({diagonal.code})",
                parts=((0, f"(1 / {diagonal.parts[0][1]})"),),
                making=sum(map(self.machine.of, [op, *op.gradients.values()])),
            )
        return self.inverse(op, transposed)._replace(trained=trained)

    def _banded(self, view: View, trained: bool) -> Term | None:
        low, high = self.bands.of(view)
        batch, rows, columns = view.shape
        if (
            rows != columns
            or not (low <= 0 <= high and high - low < MAX_DIAGONALS)
            or rows < MIN_BANDED
        ):
            return None
        made = self.graph.producers[view.value]
        if made.form == "eye" or (low == high and made.node.name == "aten::fill_"):
            # Alone, this is likely the seed of forward-mode differentiation, and not the user's.
            known = made.form == "eye" and self.uses_identity
            return self.operand(view)._replace(special="diagonal") if known else None
        self._add_builders(view)
        if made.form == "diag" and made.inputs and (given := made.inputs[0].as_matrix()):
            vector = self.name(given._replace(ndim=len(made.inputs[0].shape)))
            function = "diag" if len(made.inputs[0].shape) == 1 else "diag_embed"
            code, parts = f"{library(self.machine)}.{function}({vector})", [(0, vector)]
        else:
            code, axes = self.operand(view).code, ", -2, -1" if view.ndim > 2 else ""
            offsets = sorted(range(int(low), int(high) + 1), key=abs)
            parts = [(k, f"{code}.diagonal({k}{axes})") for k in offsets]
        special = "banded" if parts[1:] else "diagonal"
        return Term(
            code, batch, rows, rows, max(view.ndim, 2), trained, special=special, parts=tuple(parts)
        )

    def _add_builders(self, view: View) -> None:
        pending = [view]
        while pending:
            op = self.private(pending.pop(), "band", "sum")
            if op and op.out.size == view.size:
                self.builders.append(op)
                pending += op.inputs if op.kind == "sum" else []

    def is_steady(self) -> bool:
        """Whether no operand is overwritten while the expression is being computed."""
        first, own = min(op.index for op in self.ops), {op.index for op in self.ops}
        for view in self.operands:
            writes = self.graph.writes.get(view.value[0], [])
            made = self.graph.producers.get(view.value)
            later = bisect.bisect_right(writes, max(first, made.index if made else 0))
            if any(
                i < self.root.index and i not in own for i in writes[later : later + len(own) + 1]
            ):
                return False
        return True


def joined(first: str, second: str) -> str:
    """The product of two weights."""
    return ("+" if first[0] == second[0] else "-") + first[1:] + second[1:]
