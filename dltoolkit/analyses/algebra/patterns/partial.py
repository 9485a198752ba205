"""A whole product of which only a few rows, columns or elements, or the diagonal, are read."""

from collections.abc import Iterator
from typing import NamedTuple

from dltoolkit.analyses.algebra.bands import Bands
from dltoolkit.analyses.algebra.formula import Formula
from dltoolkit.analyses.algebra.graph import FormulaGraph, Op
from dltoolkit.analyses.algebra.rewrite import Rewrite, propose
from dltoolkit.analyses.algebra.terms import NAME, Term, dense_product, library, total, transpose
from dltoolkit.analyses.algebra.views import Index, View, locate, pull_back

MAX_PARTS = 16
MAX_DEPTH = 4  # Sums that are looked through, as in diag(K - A @ B).


class Part(NamedTuple):
    form: str
    selection: str  # Code that takes it from `{}`.
    code: str  # Code that computes it from the factors.
    cost: float


def find(graph: FormulaGraph, bands: Bands) -> Iterator[Rewrite]:
    for op in graph.judged("product"):
        sums: list[Op] = []
        reads = _reads(graph, op, sums, MAX_DEPTH)
        if not reads or len(reads) > MAX_PARTS:
            continue
        formula = Formula(graph, bands, op)
        left, right = (formula.operand(*side) for side in formula.sides(op))
        parts = [p for view, how in reads.items() if (p := _part(formula, left, right, view, how))]
        if len(parts) == len(reads):
            main = max(parts, key=lambda part: part.cost)
            written, rewritten = _with_sums(
                formula, dense_product(formula.machine, left, right), main, sums
            )
            formula.ops += sums
            cost = sum(part.cost for part in parts)
            form = "layer" if op.layer and main.form == "rows" else main.form
            yield from propose(formula, "partial-result", form, op, written, rewritten, cost)


def _with_sums(formula: Formula, whole: Term, part: Part, sums: list[Op]) -> tuple[str, str]:
    """What is added to the product gets the same selection. A bias is left out of the code."""

    def select(term: Term) -> str:
        return part.selection.format(term.code if "({})" in part.selection else term.within(NAME))

    small, value = whole._replace(code=part.code), formula.root.out.value
    for op in reversed(sums):
        summands = formula.parts_of(op, op.out.as_matrix() or op.out)
        if len(op.out.shape) > 3 or any(v.is_broadcast or len(v.shape) != 3 for _, v in summands):
            break
        if [view.value for _, view in summands].count(value) != 1:
            break
        terms = [(w, whole if v.value == value else formula.operand(v)) for w, v in summands]
        cut = [(w, small if t is whole else t._replace(code=select(t))) for w, t in terms]
        whole, small, value = (
            total(formula.machine, terms),
            total(formula.machine, cut),
            op.out.value,
        )
    return select(whole), small.code


def _reads(graph: FormulaGraph, op: Op, sums: list[Op], depth: int) -> dict[View, str] | None:
    """The views of its result that are needed, and by what. None if all of it may be."""
    found: dict[View, str] = {}
    for reader in dict.fromkeys(graph.readers.get(op.out.value, ())):
        views = reader.views_of.get(op.out.value)
        if not views or (
            reader in graph.overwritten and graph.overwritten[reader].value == op.out.value
        ):
            return None
        for view in views:
            if view.size < op.out.size or view.is_broadcast:
                found[view] = reader.form
                continue
            passes_on = depth and reader.kind == "sum" and reader.out.size == op.out.size
            later = _reads(graph, reader, sums, depth - 1) if passes_on else None
            if not later:
                return None
            sums.append(reader)
            for needed, how in later.items():
                if not (mine := pull_back(needed, reader.out, view)):
                    return None
                found[mine] = how
    return found


def _part(formula: Formula, left: Term, right: Term, view: View, how: str) -> Part | None:
    if not (found := locate(view, formula.root.out)):
        return None
    first, moves = found
    axes = [(size, move) for size, move in zip(view.shape, moves, strict=True) if any(move)]
    runs = 1 + left.trained + right.trained
    counts = [1, 1, 1]
    for size, move in axes:
        for axis in range(3):
            counts[axis] *= size if move[axis] else 1
    if any(move[1] and move[2] for _, move in axes):
        if any(first[1:]) or not counts[1] == counts[2] == left.rows == right.columns:
            return None
        return _diagonal(formula, left, right, how == "trace", runs)
    if counts[0] < formula.root.out.shape[0]:
        return None
    rows, columns = (_index(first, axes, axis, formula.root.out, how) for axis in (1, 2))
    lead = "..., " if max(left.ndim, right.ndim) > 2 else ""
    if left.ndim > 2 and left.batch == 1 and rows != ":":  # Its batch was folded into the rows.
        taken, selection = "[rows]", "[rows]" + (f"[..., {columns}]" if columns != ":" else "")
    else:
        taken = "" if rows == ":" else f"[..., {rows}, :]" if lead else f"[{rows}]"
        index = [rows] * (left.ndim > 1) + [columns] * (right.ndim > 1)
        selection = f"[{lead}{', '.join(index)}]"
    other = "" if columns == ":" else f"[{lead or ':, '}{columns}]"
    form = "columns" if rows == ":" else "rows" if columns == ":" else "elements"
    cost = formula.machine.product(counts[0], counts[1], left.columns, counts[2]) * runs
    cost += sum(formula.machine.passes(2, term.size) for term in (left, right) if term.trained)
    return Part(form, "{}" + selection, f"{left.code}{taken} @ {right.code}{other}", cost)


def _index(first: Index, axes: list[tuple[int, Index]], axis: int, out: View, how: str) -> str:
    mine = [(size, move[axis]) for size, move in axes if move[axis]]
    if out.shape[axis] == (mine[0][0] if len(mine) == 1 else 1 if not mine else 0):
        return ":"
    if how == "indexed" or len(mine) > 1:
        return "ij"[axis - 1]
    if not mine:
        keeps = out.shape[0] > 1  # A batch of vectors would be taken for a matrix.
        return f"{first[axis]}:{first[axis] + 1}" if keeps else str(first[axis])
    size, stride = mine[0]
    end = first[axis] + (size - 1) * stride + 1
    return f"{first[axis] or ''}:{end}" + (f":{stride}" if stride > 1 else "")


def _diagonal(formula: Formula, left: Term, right: Term, is_trace: bool, runs: int) -> Part:
    """Reading one factor along its rows and the other down its columns is the slow case."""
    first, second = formula.root.inputs
    alike = (first.strides[1] > first.strides[2]) == (second.strides[2] > second.strides[1])
    module = library(formula.machine)
    size = max(left.size, right.size)
    if is_trace:
        code = f"{module}.einsum('ij,ji->', {left.code}, {right.code})"
        cost = formula.machine.passes(2 if alike else 8, size)
        return Part("trace", module + ".trace({})", code, cost * runs)
    code = f"({left.code} * {transpose(right.code, right.ndim)}).sum(-1)"
    selection = "{}.diagonal(0, -2, -1)" if max(left.ndim, right.ndim) > 2 else "{}.diagonal()"
    cost = formula.machine.passes(4 if alike else 14, size)
    return Part("diagonal", selection, code, cost * runs)
