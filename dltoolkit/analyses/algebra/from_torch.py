"""PyTorch's operators as linear algebra."""

import math

from dltoolkit.analyses.algebra.graph import (
    FormulaGraph,
    Op,
    add_product,
    are_matrices,
    multiplication,
)
from dltoolkit.analyses.algebra.nodes import CONJUGATES, Node
from dltoolkit.analyses.algebra.views import View
from dltoolkit.models.operators import ADDED_PRODUCTS, OUTER_PRODUCTS, PLAIN_PRODUCTS, aten


def _names(words: str) -> frozenset[str]:
    return frozenset(f"aten::{word}" for word in words.split())


# Other spellings of what is inside them. The products inside any other operator are its own affair.
OPENED = _names(
    "matmul linalg_matmul linear einsum tensordot inner linalg_multi_dot chain_matmul diag "
    "diagflat to type_as reshape flatten contiguous rsub subtract multiply divide"
)
_PRODUCTS = aten(PLAIN_PRODUCTS, OUTER_PRODUCTS)
_ADDED_PRODUCTS = aten(ADDED_PRODUCTS)
_INVERSES = _names("inverse linalg_inv linalg_inv_ex cholesky_inverse")
_EXPORT = "aten::resolve_conj"  # All that shows of `.numpy()`.
_PURE = _names("exp log sqrt rsqrt reciprocal square pow abs sin cos tanh sigmoid relu cat stack")


def read(graph: FormulaGraph, nodes: list[Node]) -> None:
    for node in nodes:
        if node.name in OPENED and node.children:
            read(graph, node.children)
        elif node.name in CONJUGATES:
            graph.uncertain.update(v.value[0] for v in node.inputs if "complex" in v.dtype)
        elif node.inputs or node.outputs or node.row["opaque"]:
            op = Op("other", node, _as_called(node), node.outputs, {node: 1})
            if node.name == _EXPORT:
                graph.uncertain.update(view.value[0] for view in node.inputs)
            known = node.strided and node.outputs and not node.row["compiled"]
            if not (known and _interpret(graph, op, node.name.removesuffix("_"))):
                graph.add(op)


def _as_called(node: Node) -> list[View]:
    if node.parent is None:
        return node.inputs
    called = {view.value: view.ndim for view in node.top.inputs}
    return [view._replace(ndim=called.get(view.value, view.ndim)) for view in node.inputs]


def _interpret(graph: FormulaGraph, op: Op, name: str) -> bool:
    """Say what the operator is. True if that has also put it in the graph."""
    arguments, out = op.node.arguments, op.out
    if name in _PRODUCTS or name in _ADDED_PRODUCTS:
        return _product(graph, op, name)
    match name.removeprefix("aten::"), op.inputs:
        case "clone" | "_to_copy", [source] if _keeps_values(op.node, source, out):
            graph.copy(op, source)
            return True
        case "add" | "sub" as sign, [left, right]:
            alpha = _weight(arguments.get("alpha", 1))
            op.kind, op.weights = "sum", [1, alpha and (alpha if sign == "add" else -alpha)]
            op.inputs = [left.expanded(out.shape), right.expanded(out.shape)]
        case "mul" | "div" as how, [left, right] if arguments.get("rounding_mode") is None:
            op.inputs = [left.expanded(out.shape), right.expanded(out.shape)]
            multiplication(graph, op, divides=how == "div")
        case "neg", [_]:
            op.kind, op.weights = "sum", [-1]
        case "mul" | "div", [_] if arguments.get("rounding_mode") is None:
            op.kind, op.weights = "sum", [None]
        case _, [source] if name in _INVERSES and not arguments.get("upper"):
            if (matrix := source.as_matrix()) and (result := out.as_matrix()):
                op.kind, op.inputs, op.outputs = "inverse", [matrix], [result, *op.outputs[1:]]
                op.form = "cholesky" if "cholesky" in name else ""
        case short, inputs:
            _band(op, short)
            _take(op, short, inputs)
    if name in _PURE:
        op.kind = "pure"
    return False


def _keeps_values(node: Node, source: View, result: View) -> bool:
    """A copy to another device is not followed: a loader's buffers change unseen."""
    same_kind = source.dtype == result.dtype or all("float" in v.dtype for v in (source, result))
    return node.creates and len(node.devices) == 1 and source.shape == result.shape and same_kind


def _weight(number: object) -> float | None:
    return float(number) if isinstance(number, int | float) and abs(number) == 1 else None


def _product(graph: FormulaGraph, op: Op, name: str) -> bool:
    if not 2 <= len(op.inputs) <= (3 if name in _ADDED_PRODUCTS else 2):
        return False
    *added, first, second = op.inputs
    left, right, out = first.as_matrix(), second.as_matrix(), op.out.as_matrix()
    if name == "aten::dot":
        left = left and left.transposed()
    elif name in ("aten::outer", "aten::ger"):
        right = right and right.transposed()
    if not (left and right and out and are_matrices(left, right, out)):
        return False
    addend = added[0].expanded(op.out.shape).as_matrix() if added else None
    if added and addend is None:
        return False
    op.kind, op.inputs, op.outputs = "product", [left.unbatched(), right.unbatched()], [out]
    op.layer = op.node.top.name == "aten::linear"
    weights = [_weight(op.node.arguments.get(key, 1)) for key in ("beta", "alpha")]
    add_product(graph, op, addend, weights if added else weights[1:])
    return True


def _band(op: Op, name: str) -> None:
    arguments = op.node.arguments
    k = arguments.get("offset", arguments.get("diagonal", 0))
    if not isinstance(k, int) or (ndim := len(op.out.shape)) < 2:
        return
    axes = (arguments.get("dim1", -2), arguments.get("dim2", -1))
    if name == "diag_embed" and axes in ((-2, -1), (ndim - 2, ndim - 1)):
        op.band, op.form = (k, k), "" if k else "diag"
    elif name == "eye":
        op.band, op.form = (0, 0), "eye"
    elif name in ("zeros", "zeros_like", "new_zeros", "zero"):
        op.band = (math.inf, -math.inf)
    elif name in ("tril", "triu"):
        op.band, op.form = (-math.inf, k) if name == "tril" else (k, math.inf), "mask"
    elif name in ("linalg_cholesky", "linalg_cholesky_ex", "cholesky"):
        op.band = (0, math.inf) if arguments.get("upper") else (-math.inf, 0)
        return
    else:
        return
    op.kind = "band"


def _take(op: Op, name: str, inputs: list[View]) -> None:
    """Where the indices are data, the first so many stand for them."""
    arguments = op.node.arguments
    match name, inputs:
        case "trace", [matrix] if len(matrix.shape) == 2:
            op.inputs, op.form = [matrix.diagonal()], "trace"
        case "diagonal_copy", [matrix] if len(matrix.shape) == 2 and not arguments.get("offset"):
            op.inputs = [matrix.diagonal()]
        case "index" | "index_select", [matrix, indices] if len(indices.shape) == 1:
            if len(op.out.shape) != len(matrix.shape):
                return
            op.inputs = [matrix.laid_out(list(zip(op.out.shape, matrix.strides, strict=True)))]
            op.scalars, op.form = [indices], "indexed"
        case _:
            return
    op.kind = "take"
