"""Edits that turn a Python loop into one call, of `vmap` or of `lax.scan`."""

import ast
import re
from collections.abc import Iterator

from dltoolkit.diagnosis.edits.base import Candidate, DeclinedError, HazardError
from dltoolkit.diagnosis.edits.constants import require_constant, require_no_effect
from dltoolkit.diagnosis.edits.draft import Draft
from dltoolkit.diagnosis.edits.flow import (
    calls_model,
    draws_random,
    free_names,
    is_global,
    is_plain,
    is_settled,
    mutated,
    reach,
)
from dltoolkit.diagnosis.edits.program import File, Site, keyword, method, receiver, same, within
from dltoolkit.diagnosis.edits.tracing import require_settled, require_traceable

_CONTAINERS = (ast.List, ast.Tuple, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.GeneratorExp)
_COMPLEX = re.compile(r"\dj\b|complex|\.i?fft[2n]?\(")
_GATHERING = ("torch.stack", "jax.numpy.stack", "jax.numpy.array", "sum")


def vectorize(site: Site, is_jax: bool = False) -> Iterator[Candidate]:
    draft, vmap = Draft(site.file), "jax.vmap" if is_jax else "torch.vmap"
    for call in site.nodes(ast.Call):
        match call.args:
            case [ast.ListComp() | ast.GeneratorExp() as items, *_] if (
                site.file.called(call) in _GATHERING
            ):
                _map_items(draft, call, items, vmap)
                break
    else:
        _map_turns(draft, _loop(site), vmap)
    yield draft.candidate(f"Run all the turns of this loop at once, with {vmap}")


def _map_items(
    draft: Draft, call: ast.Call, items: ast.ListComp | ast.GeneratorExp, vmap: str
) -> None:
    file, (turns, *inner) = draft.file, items.generators
    options = [*call.args[1:], *(k.value for k in call.keywords if k.arg in ("dim", "axis"))]
    is_sum = file.called(call) == "sum"
    has_others = len(options) < len(call.args[1:]) + len(call.keywords)
    if inner or turns.ifs or has_others or (options and not file.called(call).endswith("stack")):
        raise DeclinedError("The comprehension does more than to stack or add its items.")
    batches, pieces = _batches(draft, turns.target, turns.iter, [items.elt])
    _require_independent(file, [items.elt], batches)
    parameters = ", ".join(batches)
    function = f"lambda {parameters}: {draft.renamed(items.elt, pieces)}"
    function = re.sub(rf"^lambda {parameters}: (\w+)\({parameters}\)$", r"\1", function)
    axis = "out_axes" if "jax" in vmap else "out_dims"
    function += "".join(f", {axis}={file.code(each)}" for each in options)
    mapped = f"{draft.spell(vmap, call)}({function})"
    draft.replace(call, f"{mapped}({', '.join(batches.values())}){'.sum(0)' * is_sum}")


def _map_turns(draft: Draft, loop: ast.For, vmap: str) -> None:
    """The body becomes a function, which returns what its last statement stored."""
    file, (*first, last) = draft.file, loop.body
    match last:
        case ast.Assign([ast.Subscript(whole, index)], value) if same(index, loop.target) and (
            end := _end(file, loop.iter)
        ):
            store = f"{file.code(whole)}[:{end}] = {{}}"
        case ast.AugAssign(ast.Name() as whole, ast.Add(), value):
            store = f"{file.code(whole)} += {{}}.sum(0)"
        case ast.Assign([whole], ast.BinOp(left, ast.Add(), value)) if isinstance(
            whole, ast.Name
        ) and same(whole, left):
            store = f"{whole.id} = {whole.id} + {{}}.sum(0)"
        case ast.Expr(ast.Call(args=[value]) as call) if method(call) == "append":
            whole = receiver(call)
            store = f"{file.code(whole)}.extend({{}})"
        case _:
            raise DeclinedError("The loop does not end by storing, adding or appending one result.")
    body: list[ast.AST] = [*first, value]
    batches, pieces = _batches(draft, loop.target, loop.iter, body)
    carried = [
        n for n in within(body, ast.expr) if same(n, whole) and file.parents[n] not in pieces
    ]
    if carried or not is_plain(whole) or _carried(file, loop, first):
        raise DeclinedError("A turn needs the result of the one before.")
    _require_independent(file, body, batches)
    name = draft.fresh("turn")
    draft.splice(file.span(loop)[0], _header_end(file, loop), f"def {name}({', '.join(batches)})")
    for piece in (piece for piece in pieces if not file.holds(last, piece)):
        draft.replace(piece, pieces[piece])
    draft.indent(last)
    draft.replace(last, f"return {draft.renamed(value, pieces)}")
    mapped = f"{draft.spell(vmap, loop)}({name})({', '.join(batches.values())})"
    draft.insert(loop, "\n" + store.replace("{}", mapped), after=True)


def _header_end(file: File, loop: ast.For) -> int:
    return file.text.index(":", file.span(loop.iter)[1])


def _batches(
    draft: Draft, target: ast.expr, items: ast.expr, body: list[ast.AST]
) -> tuple[dict[str, str], dict[ast.AST, str]]:
    """The tensor for each parameter of a turn, and the parameter for each node such as `x[i]`."""
    file, pieces = draft.file, dict[ast.AST, str]()
    tensors: dict[str, ast.expr] = {}
    if (end := _end(file, items)) and isinstance(target, ast.Name):
        names: dict[str, str] = {}
        for index in (name for name in within(body, ast.Name) if name.id == target.id):
            match piece := file.parents[index]:
                case ast.Subscript(ast.Name() | ast.Attribute() as whole, ctx=ast.Load()) if (
                    whole is not index and is_plain(whole)
                ):
                    if (text := ast.unparse(whole)) not in names:
                        names[text] = draft.fresh(f"{text.rpartition('.')[2]}_{target.id}")
                    pieces[piece], tensors[names[text]] = names[text], whole
                case _:
                    raise DeclinedError("The loop uses its index for more than to take rows.")
    elif isinstance(target, ast.Name):
        tensors = {target.id: items}
    elif file.called(items) == "zip" and isinstance(items, ast.Call):
        parts = [each.id for each in getattr(target, "elts", []) if isinstance(each, ast.Name)]
        tensors = dict(zip(parts, items.args, strict=True)) if len(parts) == len(items.args) else {}
    if not tensors or not all(_may_be_tensor(file, each) for each in tensors.values()):
        raise DeclinedError("The loop does not go through the rows of tensors.")
    rows = f"[:{end}]" if end else ""
    return {name: file.code(tensor) + rows for name, tensor in tensors.items()}, pieces


def _may_be_tensor(file: File, node: ast.expr) -> bool:
    values = [node, *file.values(node)]
    calls = (ast.unparse(value.func) for value in values if isinstance(value, ast.Call))
    is_list = any(
        re.search(
            r"(?i)list|loader|dataset|range|zip|split|chunk|unbind|items|values|enumerate|parameters|Sequential",
            c,
        )
        for c in calls
    )
    return not is_list and not any(isinstance(value, _CONTAINERS) for value in values)


def _require_independent(file: File, body: list[ast.AST], batches: dict[str, str]) -> None:
    require_traceable(file, body, batches)
    if any(ast.unparse(call.func) in batches for call in within(body, ast.Call)):
        raise DeclinedError("The loop goes through functions.")
    for name in map(file.called, within(list(reach(file, body)), ast.Call)):
        if "." in name and not name.startswith(("torch.", "jax.", "math.")):
            raise DeclinedError(f"It is not known whether vmap can go through {name}.")
    if "torch" in file.text:
        if draws_random(file, body):
            raise DeclinedError("The turns draw random numbers.")
        reached = list(reach(file, body))
        has_model = any(calls_model(file, call) for call in within(reached, ast.Call))
        if has_model and re.search("Dropout|BatchNorm", file.text):
            raise HazardError("vmap refuses a model with dropout or batch norm, as it stands.")
        parts = (n for n in mutated(reached) if isinstance(file.parents[n], ast.Subscript))
        if filled := next(parts, None):
            raise HazardError(
                f"vmap cannot fill `{filled.id}` in place. Build it with torch.stack."
            )


def scan(site: Site) -> Iterator[Candidate]:
    """The function is at the top level, so that it is compiled only once."""
    file, draft, loop = site.file, Draft(site.file), _loop(site)
    if not (length := _end(file, loop.iter)) or not isinstance(loop.target, ast.Name):
        raise DeclinedError("The loop does not go through a range from 0.")
    carried = _carried(file, loop, loop.body)
    if not carried:
        raise DeclinedError("The loop carries no variable from turn to turn.")
    own = {name.id for name in within(loop, ast.Name) if isinstance(name.ctx, ast.Store)}
    outer = [name for each in loop.body for name in free_names(file, each) if name.id not in own]
    passed = [n for n in outer if not (is_global(file, n) or file.definition(n) in file.tree.body)]
    if any(
        isinstance(parent := file.parents[n], ast.Attribute) or getattr(parent, "func", None) is n
        for n in passed
    ):
        raise DeclinedError("The loop uses a local object that may not be an array.")
    parameters = [*carried, *dict.fromkeys(name.id for name in passed)]
    require_traceable(file, loop.body, [*parameters, loop.target.id])
    require_settled(file, list(filter(None, map(file.definition, outer))))
    frozen = [n for n in within(loop.body, ast.Name) if n.id not in {*own, *parameters}]
    require_no_effect(site.program, file, loop.body)
    require_constant(site.program, file, frozen)
    if not all(_is_fixed(file, name) for name in free_names(file, loop.iter)):
        raise HazardError("The loop is compiled for each length. If that varies, use fori_loop.")
    if _COMPLEX.search(file.code(loop)) and not _COMPLEX.search(_around(file, loop)):
        raise HazardError("A carry must keep its type, so make it complex before the loop.")
    name, turn, count = (draft.fresh(each) for each in ("scanned_loop", "turn", "length"))
    top, unit, carry = file.outermost(loop), draft.unit(), ", ".join(carried)
    partial, jit, lax = (
        draft.spell(n, top) for n in ("functools.partial", "jax.jit", "jax.lax.scan")
    )
    packed = f"({carry})" if carried[1:] else carry
    state = draft.fresh("carry") if carried[1:] else carry
    has_index = any(file.holds(loop, use) for use in file.uses(loop.target.id, loop.target))
    turns = f"{draft.spell('jax.numpy.arange', top)}({count})" if has_index else f"length={count}"
    lines = [
        f'@{partial}({jit}, static_argnames="{count}")',
        f"def {name}({', '.join(parameters)}, {count}):",
        f"{unit}def {turn}({state}, {loop.target.id}):",
        *[f"{2 * unit}{carry} = {state}"] * bool(carried[1:]),
        draft.indented(loop.body, 2 * unit).rstrip(),
        f"{2 * unit}return {packed}, None\n",
        f"{unit}return {lax}({turn}, {packed}, {turns})[0]",
    ]
    draft.insert(top, "\n".join(lines))
    start, end = file.span(loop)[0], file.starts[loop.end_lineno or 0]
    draft.splice(start, end, f"{carry} = {name}({', '.join(parameters)}, {count}={length})\n")
    yield draft.candidate("Run this loop as one jitted jax.lax.scan")


def _is_fixed(file: File, name: ast.Name, hops: int = 4) -> bool:
    """Whether it has one value in the whole job. An array's size counts as fixed."""
    if (
        getattr(file.parents[name], "attr", "") == "shape"
        or file.called(file.parents[name]) == "len"
    ):
        return True
    bound, function = file.bindings(name.id, name), file.around(name, ast.FunctionDef)
    if not (function and len(bound) == 1 and bound[0] in function.args.args):
        values = (n for value in file.values(name) for n in free_names(file, value))
        is_local = not is_global(file, name) and bool(hops)
        return is_settled(file, name) and (
            not is_local or all(_is_fixed(file, each, hops - 1) for each in values)
        )
    place = function.args.args.index(bound[0])
    calls = (file.parents[use] for use in file.uses(function.name, function))
    given = [
        keyword(call, name.id) or next(iter(call.args[place:]), None)
        for call in calls
        if isinstance(call, ast.Call)
    ]
    names = (each for value in given if value for each in free_names(file, value))
    return bool(hops) and all(_is_fixed(file, each, hops - 1) for each in names)


def _around(file: File, loop: ast.For) -> str:
    """The file's text without the loop."""
    start, end = file.span(loop)
    return file.text[:start] + file.text[end:]


def _loop(site: Site) -> ast.For:
    statement = site.statement
    loop = statement if isinstance(statement, ast.For) else site.file.parents[statement]
    if not isinstance(loop, ast.For) or loop.orelse:
        raise DeclinedError("The line is not directly in a `for` loop.")
    return loop


def _end(file: File, items: ast.expr) -> str:
    """The `n` of `range(n)`; empty for anything else."""
    match items:
        case ast.Call(args=[end]) if file.called(items) == "range" and is_plain(end):
            return ast.unparse(end)
    return ""


def _carried(file: File, loop: ast.For, body: list[ast.stmt]) -> list[str]:
    """The variables that these assignments read before they set them.

    Declines if another of the loop's variables is read after it, since that would be gone.
    """
    stored = {
        n.id: n for n in within([loop.target, *body], ast.Name) if isinstance(n.ctx, ast.Store)
    }
    known, carried = {name.id for name in within(loop.target, ast.Name)}, []
    for statement in body:
        targets = (
            statement.targets
            if isinstance(statement, ast.Assign)
            else [getattr(statement, "target", statement)]
        )
        is_assignment = isinstance(statement, ast.Assign | ast.AugAssign)
        if not is_assignment or any(
            within(targets, kind) for kind in (ast.Subscript, ast.Attribute)
        ):
            raise DeclinedError("The loop does more than to set variables.")
        reads = [n.id for n in within(statement, ast.Name) if n in file.uses(n.id, n)]
        carried += [name for name in reads if name in stored and name not in known]
        known.update(name.id for name in within(targets, ast.Name))
    for name, node in stored.items():
        later = (use for use in file.uses(name, node) if use.lineno > (loop.end_lineno or 0))
        if name not in carried and any(not _is_rebound(file, use) for use in later):
            raise DeclinedError(f"`{name}` is read after the loop.")
    return list(dict.fromkeys(carried))


def _is_rebound(file: File, use: ast.Name) -> bool:
    """By another loop that has the same variable."""
    loops = (each for each in file.above(use) if isinstance(each, ast.For))
    return any(name.id == use.id for each in loops for name in within(each.target, ast.Name))
