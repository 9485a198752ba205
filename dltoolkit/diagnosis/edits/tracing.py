"""Whether code does the same under `jit` or `vmap`, as far as its text shows."""

import ast
import re
from collections.abc import Iterable, Sequence

from dltoolkit.diagnosis.edits.base import HazardError
from dltoolkit.diagnosis.edits.flow import (
    free_names,
    is_settled,
    may_change_elsewhere,
    reach,
    require_pure,
    root,
)
from dltoolkit.diagnosis.edits.program import File, method, within

_READS = ("item", "tolist", "numpy", "block_until_ready", "device_get")
_CONCRETE = re.compile(r"(math|numpy|scipy)\..*|int|float|bool|min|max|.*(range|zeros|ones|eye)")
_SIZED = ("reshape", "repeat", "tile", "pad", "split", "broadcast_to", "top_k")
_OPEN_ENDED = ("bincount", "unique", "nonzero", "flatnonzero", "argwhere", "masked_select")
_MASKS = re.compile(r"is(nan|inf|finite|in|close)|logical_\w+")
_STATIC = ("shape", "ndim", "dtype", "size")


def require_settled(file: File, nodes: Sequence[ast.AST]) -> None:
    """`jit` makes a constant of each outer variable that it meets."""
    for name in (name for node in reach(file, nodes) for name in free_names(file, node)):
        is_field = isinstance(file.parents[name], ast.Attribute)
        may_change = not is_settled(file, name) or (is_field and may_change_elsewhere(file, name))
        if may_change and not file.definition(name):
            raise HazardError(f"The code reads `{name.id}`, which jit would keep from changing.")


def require_traceable(file: File, nodes: Sequence[ast.AST], traced: Iterable[str]) -> None:
    """Declines code that would not do the same under `jit` or `vmap`, which run its Python once.

    `traced` are the variables that then hold no concrete value.
    """
    require_pure(file, nodes)
    require_no_value(file, nodes, traced)


def require_no_value(
    file: File, nodes: Sequence[ast.AST], traced: Iterable[str], callers: Sequence[ast.AST] = ()
) -> None:
    """Declines if Python needs the value of these variables, or of what is computed from them."""
    names = set(traced)

    def depends(node: ast.AST) -> bool:
        reads = (name for name in within(node, ast.Name) if name.id in names)
        parents = (file.parents[name] for name in reads)
        return any(
            getattr(p, "attr", "") not in _STATIC and file.called(p) != "len" for p in parents
        )

    for node in within(nodes, ast.AST):
        needed: Sequence[ast.AST] = []
        match node:
            case ast.Assign(targets, value) if depends(value):
                names.update(name.id for name in within(targets, ast.Name))
            case ast.If(test) | ast.While(test) | ast.IfExp(test) | ast.Assert(test):
                needed = [] if ast.unparse(test).endswith(" None") else [test]
            case ast.Slice() | ast.BoolOp():
                needed = [node]
            case ast.Subscript(_, index) if _is_mask(file, index):
                needed = [node]
            case ast.Subscript(table, index) if _is_on_host(file, table):
                needed = [index]
            case ast.Call() if _is_open_ended(node):
                needed = [node]
            case ast.Call(_, args) if method(node) in _SIZED:
                needed = args[bool(file.called(node)) :]
            case ast.Call() if method(node) in _READS or _CONCRETE.fullmatch(file.called(node)):
                needed = [node.func, *node.args]
            case ast.Call(func, args) if (inner := file.definition(func)) and inner not in callers:
                passed = [p.arg for p, a in zip(inner.args.args, args, strict=False) if depends(a)]
                passed += [each.arg for each in node.keywords if each.arg and depends(each.value)]
                require_no_value(file, inner.body, passed, [*callers, inner])
        if any(map(depends, needed)):
            raise HazardError(
                "Python branches on a value, reads it, or takes a size from it, at line "
                f"{getattr(node, 'lineno', 0)}. Such a value cannot be traced: keep it outside, or "
                "if it is fixed, make it a static argument."
            )


def _is_mask(file: File, index: ast.expr) -> bool:
    """Of the function's own making, so that the size of what it picks is known only as it runs."""
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    values = [value for part in parts for value in (part, *file.values(part))]
    own = (value for value in values if file.scope(value) is file.scope(index))
    return any(
        isinstance(value, ast.Compare)
        or isinstance(getattr(value, "op", None), ast.Invert | ast.BitAnd | ast.BitOr)
        or _MASKS.fullmatch(method(value))
        for value in own
    )


def _is_on_host(file: File, table: ast.expr) -> bool:
    """A list or a NumPy array, which takes no traced index."""
    return any(
        isinstance(value, ast.List | ast.ListComp | ast.Tuple | ast.Dict | ast.DictComp)
        or file.full_name(root(value)) in ("numpy", "list")
        for value in file.values(table)
    )


def _is_open_ended(call: ast.Call) -> bool:
    """The size of its result depends on the data."""
    is_sized = any(each.arg in ("size", "length") for each in call.keywords)
    is_listing = method(call) == "where" and len(call.args) == 1
    return (is_listing or method(call) in _OPEN_ENDED) and not is_sized
