"""Edits that compute something once."""

import ast
import itertools
import re
from collections.abc import Iterator

from dltoolkit.diagnosis.edits.base import Candidate, DeclinedError, HazardError, one
from dltoolkit.diagnosis.edits.constants import require_constant
from dltoolkit.diagnosis.edits.draft import Draft
from dltoolkit.diagnosis.edits.flow import (
    calls_model,
    changes,
    draws_random,
    free_names,
    is_global,
    is_mutated_later,
    may_be_trained,
    may_change_elsewhere,
    reach,
    side_effect,
)
from dltoolkit.diagnosis.edits.program import (
    COMPREHENSIONS,
    FUNCTIONS,
    File,
    Site,
    assigned_name,
    bound_name,
    is_constant,
    is_simple,
    keyword,
    method_calls,
    same,
    within,
)
from dltoolkit.diagnosis.edits.tracing import require_settled

KEPT_RESULTS = 8

_MAY_CHANGE = "What it is computed from is not known to stay the same."
_LOOPS = (ast.For, ast.While, *COMPREHENSIONS)
_FORMULAS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Attribute, ast.Subscript)
_KEY = re.compile(r"self\.\w+|len\(\w+\)|\w+\.(size\(-?\d*\)|shape(\[-?\d\])?|device|dtype)")
_STATEFUL = re.compile(r"torch\.optim\..*|torch\.nn\.(Linear|Conv|Embedding|GRU|LSTM|Sequential).*")


def keep(draft: Draft, node: ast.expr, wanted: str, code: str) -> None:
    """Give `code` a name as early as the node's value is known, and use that name for the node."""
    place = _earliest(draft.file, node, free_names(draft.file, node), across_steps=True)
    draft.replace(node, _assign(draft, place, wanted, code))


def reuse(site: Site, draft: Draft, node: ast.expr, across_steps: bool, use: str = "{}") -> None:
    """Compute it once, for all the turns of its loop or for the lines that spell it alike."""
    file, statement = draft.file, draft.file.statement(node)
    block, moved = file.block(statement), list[ast.Assign]()
    twins = [n for n in within([s for s in block if is_simple(s)], type(node)) if same(n, node)]
    if across_steps or len(twins) < 2:
        twins, (moved, names) = [node], _inputs(file, node)
        may_move = any(may_change_elsewhere(file, name) for name in names)
        # Within a step, nothing has shown that such a call gives the same in each turn.
        is_open = not all(map(file.called, within(moved, ast.Call)))
        if (is_open and not across_steps) or (across_steps and may_move):
            raise DeclinedError(_MAY_CHANGE)
        place = _earliest(file, node, names, across_steps)
        if across_steps:
            require_constant(site.program, file, [node, *moved])
    else:
        place = file.statement(twins[0])
        between = block[block.index(place) : block.index(file.statement(twins[-1]))]
        is_inner = any(file.scope(twin) is not file.scope(place) for twin in twins)
        if is_inner or changes(file, between, node) or method_calls(between, "step", "backward"):
            raise DeclinedError("What it is computed from changes between the lines.")
    if use == "{}" and any(is_mutated_later(file, twin) for twin in twins):
        raise DeclinedError("The result is changed in place.")
    for each in moved:
        if file.scope(place) is not file.scope(each) and file.bindings(assigned_name(each), place):
            raise DeclinedError(
                f"The name `{assigned_name(each)}` is taken where the line would go."
            )
        draft.remove(each)
    first = "".join(draft.indented([each], "") for each in moved)
    name = _assign(draft, place, "kept", draft.renamed(node, {}), first)
    for twin in twins:
        draft.replace(twin, use.format(name))


def _assign(draft: Draft, before: ast.stmt, wanted: str, code: str, first: str = "") -> str:
    name = draft.fresh(wanted)
    draft.insert(before, f"{first}{name} = {code}")
    return name


def _inputs(file: File, node: ast.expr) -> tuple[list[ast.Assign], list[ast.Name]]:
    """The assignments before it in its block that only prepare it, and what they and it read."""
    statement = file.statement(node)
    block = file.block(statement)
    moved, names = [], free_names(file, node)
    for earlier in reversed(block[: block.index(statement)]):
        if not isinstance(earlier, ast.Assign) or not assigned_name(earlier):
            continue
        mine = [name for name in names if file.bindings(name.id, name) == earlier.targets]
        if mine and _is_formula(file, earlier.value) and not is_mutated_later(file, earlier.value):
            moved.append(earlier)
            names = [name for name in names if name not in mine] + free_names(file, earlier.value)
    return moved[::-1], names


def _is_formula(file: File, node: ast.AST) -> bool:
    """It gives the same for the same variables."""
    calls = within(node, ast.Call)
    is_open = any(calls_model(file, call) for call in calls)
    return not (is_open or draws_random(file, node) or side_effect(file, [node]))


def _earliest(file: File, node: ast.expr, names: list[ast.Name], across_steps: bool) -> ast.stmt:
    """The statement to put it before. Within a step, that is only the innermost loop."""
    place = None
    for outer in file.above(node):
        if isinstance(outer, _LOOPS):
            trains = method_calls(list(reach(file, outer)), "step", "backward")
            if any(changes(file, outer, name) for name in names) or (trains and not across_steps):
                break
            if not (isinstance(outer, ast.For) and file.holds(outer.iter, node)):
                place = file.statement(outer)
            if place and not across_steps:
                break
        elif isinstance(outer, FUNCTIONS):
            top = file.outermost(node)
            bound = (each for name in names for each in file.bindings(name.id, name))
            is_known = all(file.span(each)[1] <= file.span(top)[0] for each in bound)
            if across_steps and is_known and all(is_global(file, name) for name in names):
                place = top if not (place and _is_main(file, outer)) else place
            break
        elif isinstance(outer, ast.Try) or (isinstance(outer, ast.With) and _sets_mode(outer)):
            break
    if not place:
        raise DeclinedError(_MAY_CHANGE)
    return place


def _is_main(file: File, function: ast.AST) -> bool:
    """Whether the top level calls it, outside any loop."""
    uses = file.uses(bound_name(function), function)
    calls = (use for use in uses if getattr(file.parents[use], "func", None) is use)
    return any({*_LOOPS, *FUNCTIONS}.isdisjoint(map(type, file.above(call))) for call in calls)


def _sets_mode(statement: ast.With) -> bool:
    return any(re.search("grad|autocast|inference", ast.unparse(item)) for item in statement.items)


def hoist(site: Site, is_whole: bool = True) -> Iterator[Candidate]:
    draft = Draft(site.file)
    reuse(site, draft, _repeated(site, is_whole), across_steps=False)
    yield draft.candidate("Compute this once in a step, and keep it")


def compute_once(
    site: Site, callee: str | None = None, is_whole: bool = True
) -> Iterator[Candidate]:
    """What depends on a function's arguments is kept for their latest values instead."""
    file, draft = site.file, Draft(site.file)
    node = site.call_of(callee) if callee else _repeated(site, is_whole)
    if _STATEFUL.fullmatch(file.called(node)) or is_mutated_later(file, node):
        raise DeclinedError("The result has a state, which it would carry from step to step.")
    if file.called(node).endswith("jit"):
        require_settled(file, [each for each in reach(file, node) if each is not node])
    try:
        reuse(site, draft, node, across_steps=True)
    except DeclinedError:
        function = file.around(node, ast.FunctionDef)
        if not function or file.scope(node) is not function or within(node, ast.Lambda):
            raise
        cached = _cached(Draft(file), node, function)
        require_constant(site.program, file, [node, *_inputs(file, node)[0]])
        yield cached
    else:
        yield draft.candidate("Compute this once, before the first step")


def _cached(draft: Draft, node: ast.expr, function: ast.FunctionDef) -> Candidate:
    """A function of the top level, for which a tensor is the same if it is the same object."""
    file, (moved, names) = draft.file, _inputs(draft.file, node)
    keys: dict[ast.AST, str] = {}
    parameters: dict[str, str] = {}
    for name in sorted(names, key=file.span):
        if file.definition(name) in file.tree.body or is_global(file, name):
            continue
        key = _key(file, name)
        is_given = all(isinstance(each, ast.arg) for each in file.bindings(name.id, name))
        is_size = key is not name and not ast.unparse(key).startswith("self.")
        is_unhashable = any(
            isinstance(v, ast.List | ast.Dict | ast.ListComp) for v in file.values(key)
        )
        stays = not (changes(file, function.body, name) or may_change_elsewhere(file, name))
        if is_unhashable or not (is_size or (is_given and stays)):
            raise DeclinedError(_MAY_CHANGE)
        if (text := file.code(key)) not in parameters:
            wanted = "_".join(re.findall(r"\w+", text.removeprefix("self.")))
            parameters[text] = wanted if key is name else draft.fresh(wanted)
        keys[key] = parameters[text]
    top, result = file.outermost(node), assigned_name(file.statement(node)) or "result"
    kept = draft.fresh(f"kept_{result}")
    body = [*(draft.renamed(each, keys) for each in moved), f"return {draft.renamed(node, keys)}"]
    cache = draft.spell("functools.lru_cache", top)
    header = f"@{cache}({KEPT_RESULTS})\ndef {kept}({', '.join(parameters.values())}):"
    draft.insert(top, f"\n{draft.unit()}".join([header, *body]))
    draft.replace(node, f"{kept}({', '.join(parameters)})")
    gone: list[ast.AST] = [node]
    for each in reversed(moved):
        if all(
            any(file.holds(n, use) for n in gone) for use in file.uses(assigned_name(each), each)
        ):
            gone.append(each)
            draft.remove(each)
    return draft.candidate("Keep this result for as long as its inputs are the same")


def _key(file: File, name: ast.Name) -> ast.expr:
    """As little of a variable as the code reads, such as `self.mesh` or `x.size(1)`."""
    parts = itertools.takewhile(lambda n: isinstance(n, ast.expr), file.above(name))
    found = [n for n in parts if isinstance(n, ast.expr) and _KEY.fullmatch(ast.unparse(n))]
    return found[-1] if found else name


def _repeated(site: Site, is_whole: bool) -> ast.expr:
    """The part of the line that repeats. `is_whole` says that all its operators do.

    Then, if all its work starts from one piece, the rule has shown that of the piece. Any other
    part must be a formula of variables that neither change nor are trained.
    """
    file = site.file
    work = [
        node
        for node in site.nodes(ast.expr)
        if isinstance(node, ast.BinOp | ast.Call) and not _KEY.fullmatch(ast.unparse(node))
    ]
    first = [n for n in work if not any(m is not n and file.holds(n, m) for m in work)]
    if first and not first[1:] and calls_model(file, first[0]):
        raise DeclinedError("The line calls a model, of which only a part may repeat.")
    shown = _inputs(file, first[0])[1] if len(first) == 1 and is_whole else []
    pieces = first if is_whole else [*first, *site.nodes(ast.Subscript)]
    whole = (n for n in site.nodes(ast.expr) if any(file.holds(n, piece) for piece in pieces))
    steady = [
        node
        for node in whole
        if isinstance(node, _FORMULAS)
        and getattr(file.parents[node], "func", None) is not node
        and not isinstance(file.parents[node], ast.Expr)
        and _is_formula(file, node)
        and all(n in shown or _is_data(file, n) for n in _inputs(file, node)[1])
    ]
    largest = (n for n in steady if not any(m is not n and file.holds(m, n) for m in steady))
    return one(largest, "part that is sure to repeat")


def _is_data(file: File, name: ast.Name) -> bool:
    """No optimizer changes it, and neither does the loop or the function that reads it."""
    if file.definition(name) or re.search(
        r"\.(size|shape|device|dtype)|len\(", ast.unparse(_key(file, name))
    ):
        return True
    made = file.values(_key(file, name))
    is_known = made and not any(isinstance(each, ast.arg | ast.Name) for each in made)
    around = next(n for n in file.above(name) if isinstance(n, (*_LOOPS, *FUNCTIONS, ast.Module)))
    code = around.body if isinstance(around, ast.FunctionDef) else around
    return bool(is_known) and not may_be_trained(made) and not changes(file, code, name)


def _changes_in_loop(file: File, name: ast.Name, inside: ast.AST) -> bool:
    return any(changes(file, each, name) for each in file.above(inside) if isinstance(each, _LOOPS))


def one_iterator(site: Site) -> Iterator[Candidate]:
    """The new one starts again when it runs out, as the loop may need more than one epoch."""
    file, draft = site.file, Draft(site.file)
    calls = (c for c in site.nodes(ast.Call) if file.called(c) == "iter" and len(c.args) == 1)
    call = one((c for c in calls if file.called(file.parents[c]) == "next"), "next(iter(...))")
    made = [value for value in file.values(call.args[0]) if isinstance(value, ast.Call)]
    if not made or not all(is_constant(keyword(each, "shuffle"), True) for each in made):
        raise DeclinedError("A loader without shuffle=True gives its first batch every time.")
    given = [name for each in made for name in free_names(file, each)]
    if changing := [
        n for n in (*given, *free_names(file, call)) if _changes_in_loop(file, n, call)
    ]:
        raise HazardError(f"An iterator that is kept would miss a change of `{changing[0].id}`.")
    count = draft.spell("itertools.count", file.outermost(call))
    batch = draft.fresh("batch")
    keep(
        draft,
        call,
        "batches",
        f"({batch} for _ in {count}() for {batch} in {file.code(call.args[0])})",
    )
    yield draft.candidate("Take every batch from one iterator", reorders_random=True)
