"""Edits that write a formula in a cheaper way."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.analyses.algebra.naming import in_own_words
from dltoolkit.analyses.algebra.rewrite import KEPT
from dltoolkit.diagnosis.edits.base import Candidate, DeclinedError, HazardError, one
from dltoolkit.diagnosis.edits.draft import Draft
from dltoolkit.diagnosis.edits.flow import changes, is_mutated_later, may_be_trained, touched
from dltoolkit.diagnosis.edits.program import File, Site, is_simple, method, receiver, same, within
from dltoolkit.diagnosis.edits.repeats import reuse

_LIBRARIES = {"torch": "torch", "jax": "jax", "jnp": "jax.numpy"}  # As the rules spell them.
_CASTS = ("float", "double", "half", "bfloat16")


def rewrite(
    site: Site, form: str, written: str, rewritten: str, lines: list[int] | None = None
) -> Iterator[Candidate]:
    """`written` may stand for several lines, with each variable replaced by its value.

    With `lines`, which hold the rest of the formula, it is in letters and not in the user's names.
    """
    file, draft = site.file, Draft(site.file)
    if lines is not None:
        spread = [site.line] if rewritten in KEPT else [site.line, *lines]
        written, rewritten = _in_own_words(site, spread, written, rewritten)
    pattern, new = ast.parse(written, mode="eval").body, ast.parse(rewritten)
    if rewritten in KEPT:
        found = [
            node
            for node in site.nodes(ast.expr)
            if _matches(file, pattern, node, []) and not isinstance(node, ast.Name)
        ]
        node = one(found[:1], "such formula")
        reuse(site, draft, node, across_steps=form == "steps", use=rewritten.replace("kept", "{}"))
        yield draft.candidate(f"Compute {written} once, and keep it")
        return
    node, inlined = _find(site, pattern)
    statement = file.statement(node)
    function = file.around(node, ast.FunctionDef)
    if "None" in rewritten and function and file.uses(function.name, function)[1:]:
        raise HazardError(
            f"This form fits the recorded shapes. Check each call of {function.name}."
        )
    *first, last = new.body
    if first and (file.scope(node) is not file.scope(statement) or not is_simple(statement)):
        raise DeclinedError("The new form needs a statement of its own.")
    names = {
        name.id: draft.fresh(name.id)
        for each in first
        for name in within(getattr(each, "targets", []), ast.Name)
    }
    speller = _Speller(draft, node, names, [node, *inlined])
    for each in first:
        draft.insert(statement, ast.unparse(speller.visit(each)))
    draft.replace(node, ast.unparse(speller.visit(last)))
    _take_in(draft, node, inlined)
    yield draft.candidate(f"Write {rewritten} instead of {written}")


def _in_own_words(site: Site, lines: list[int], written: str, rewritten: str) -> tuple[str, str]:
    """The rule had single lines and no imports. Whole statements may match where those did not."""
    file, draft, texts = site.file, Draft(site.file), []
    for statement in dict.fromkeys(replace(site, line=n).statement for n in sorted(lines)):
        if not is_simple(statement) or file.scope(statement) is not file.scope(site.statement):
            raise DeclinedError("The formula is spread over several functions or blocks.")
        texts.append(draft.renamed(statement, _library_names(file, statement)))
    if not (found := in_own_words(texts, written, rewritten)):
        raise DeclinedError("The line does not spell the formula as the finding does.")
    return found


def _library_names(file: File, node: ast.AST) -> dict[ast.AST, str]:
    names = {name: file.full_name(name) for name in within(node, ast.Name)}
    return {name: full for name, full in names.items() if full.partition(".")[0] in _LIBRARIES}


def _find(site: Site, pattern: ast.expr) -> tuple[ast.expr, list[ast.Assign]]:
    """The expression at this line or soon after it, and the assignments that it takes in."""
    file, statements = site.file, site.statements
    later = [each for last in statements[-1:] for each in file.after(last)]
    for nodes in (site.nodes(ast.expr), within([s for s in later if is_simple(s)], ast.expr)):
        found = []
        for node in (node for node in nodes if not isinstance(node, ast.Name)):
            inlined: list[ast.Assign] = []
            matches = _matches(file, pattern, node, inlined)
            if matches and {file.statement(node), *inlined} & set(statements):
                found.append((node, list(dict.fromkeys(inlined))))
        if found:
            return one(found, "such formula")
    raise DeclinedError("The line does not spell the formula as the finding does.")


def _take_in(draft: Draft, node: ast.expr, inlined: list[ast.Assign]) -> None:
    """Remove the assignments whose values the new formula computes by itself."""
    file, statement = draft.file, draft.file.statement(node)
    block = file.block(statement)
    for each in inlined:
        between = [s for s in block[block.index(each) : block.index(statement)] if s not in inlined]
        has_call = any(isinstance(other, ast.Expr) for other in between)
        if has_call or changes(file, [each, *between], each.value):
            raise DeclinedError("An operand may change between the lines of the formula.")
        name = ast.unparse(each.targets[0])
        for use in file.uses(name, each):
            if not any(file.holds(part, use) for part in (node, *inlined)):
                raise DeclinedError(f"`{name}` is used elsewhere too.")
        draft.remove(each)


def _matches(file: File, pattern: object, node: object, inlined: list[ast.Assign]) -> bool:
    if isinstance(pattern, list) and isinstance(node, list):
        pairs = zip(pattern, node, strict=False)
        return len(pattern) == len(node) and all(_matches(file, *pair, inlined) for pair in pairs)
    if not (isinstance(pattern, ast.AST) and isinstance(node, ast.AST)):
        return pattern == node
    if ast.unparse(pattern) in (ast.unparse(node), file.full_name(node) or None):
        return True
    if isinstance(node, ast.Name):
        block = file.block(file.statement(node))
        for earlier in reversed(block[: block.index(file.statement(node))]):
            if changes(file, earlier, node):
                if not (
                    isinstance(earlier, ast.Assign)
                    and [ast.unparse(t) for t in earlier.targets] == [node.id]
                ):
                    break
                inlined.append(earlier)
                return _matches(file, pattern, earlier.value, inlined)
        return False
    return type(pattern) is type(node) and all(
        _matches(file, value, getattr(node, field), inlined)
        for field, value in ast.iter_fields(pattern)
    )


class _Speller(ast.NodeTransformer):
    """Gives a rule's formula the file's aliases, and its operands the text that they have there."""

    def __init__(
        self, draft: Draft, at: ast.expr, names: dict[str, str], old: list[ast.AST]
    ) -> None:
        self.draft, self.at, self.names = draft, at, names
        atoms = (
            n
            for n in within(old, ast.expr)
            if isinstance(n, ast.Call | ast.Subscript | ast.Constant | ast.Name)
        )
        self.texts: dict[str, str] = {}
        for node in atoms:
            in_full = ast.parse(draft.renamed(node, _library_names(draft.file, node)), mode="eval")
            self.texts |= dict.fromkeys(
                map(ast.unparse, (node, in_full.body)), draft.file.code(node)
            )

    def visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.expr):
            return self.generic_visit(node)
        text = ast.unparse(node)
        first, dot, rest = text.partition(".")
        if text in self.names or text in self.texts:
            return ast.Name((self.texts | self.names)[text])
        if first in _LIBRARIES and re.fullmatch(r"[\w.]+", text):
            return ast.Name(self.draft.spell(_LIBRARIES[first] + dot + rest, self.at))
        if isinstance(node, ast.Name) and text not in ("len", "range"):
            raise DeclinedError("The new form needs more than the line's own operands.")
        return self.generic_visit(node)


def drop_casts(site: Site) -> Iterator[Candidate]:
    file, draft = site.file, Draft(site.file)
    pairs = (c for c in site.nodes(ast.Call) if _is_cast(file, c) and _is_cast(file, receiver(c)))
    outer = one(pairs, "pair of casts")
    inner = receiver(outer)
    assert isinstance(inner, ast.Call)
    if is_mutated_later(file, outer):
        raise HazardError("The casts make a copy, which is then changed in place.")
    statement, copied = file.statement(outer), {n.id for n in within(receiver(inner), ast.Name)}
    is_kept = getattr(statement, "value", None) is outer
    if is_kept and any(name.id in copied for name in touched(file, file.scope(statement))):
        raise HazardError("The casts make a copy of a tensor that is changed in place. Clone it.")
    match statement:
        case ast.Assign([target], value) if value is outer and same(target, receiver(inner)):
            draft.remove(statement)
        case _:
            draft.replace(outer, file.code(receiver(inner)))
    yield draft.candidate("Drop the casts that cancel")


def hoist_cast(site: Site) -> Iterator[Candidate]:
    """A tensor that may be trained is cast once in each step, and another once in all."""
    file, draft = site.file, Draft(site.file)
    cast = one((call for call in site.nodes(ast.Call) if _is_cast(file, call)), "cast")
    if not isinstance(tensor := receiver(cast), ast.Name | ast.Attribute):
        raise DeclinedError("The line makes the tensor that it casts.")
    made = file.values(tensor) if isinstance(tensor, ast.Name) else []
    reuse(site, draft, cast, across_steps=bool(made) and not may_be_trained(made))
    yield draft.candidate("Cast this tensor once, and keep the result")


def _is_cast(file: File, node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    arguments = [*node.args, *(each.value for each in node.keywords)]
    if method(node) in ("to", "type") and len(arguments) == 1:
        return bool(re.fullmatch(r"torch\.(b?float\d*|double|half)", file.full_name(arguments[0])))
    return method(node) in _CASTS and not arguments
