"""Edits that set an argument, or take out a switch or a call."""

import ast
import re
from collections.abc import Iterator

from dltoolkit.diagnosis.edits.base import Candidate, DeclinedError, HazardError, one
from dltoolkit.diagnosis.edits.draft import Draft
from dltoolkit.diagnosis.edits.program import (
    File,
    Program,
    Site,
    is_constant,
    keyword,
    method_calls,
    within,
)

_SWITCHES = re.compile(r"(torch|jax|os\.environ)\b.*")


def switch_off(site: Site, word: str) -> Iterator[Candidate]:
    file, draft = site.file, Draft(site.file)
    if re.search("anomaly|(?i:debug_)", word) and _catches_checks(site.program):
        raise HazardError(
            "The program catches the error that this check raises, so may rely on it."
        )
    if given := [each for each in site.nodes(ast.keyword) if each.arg == word]:
        draft.replace(one(given, word).value, "False")
        yield draft.candidate(f"Set {word}=False")
        return
    statement = one((s for s in site.statements if word in file.code(s)), word)
    match statement:
        case ast.With([ast.withitem(ast.Call(func), None)]) if _is_switch(file, func):
            draft.unwrap(statement)
        case ast.With(items) if items[1:]:
            named = (item for item in items if word in file.code(item.context_expr))
            item = one((each for each in named if not each.optional_vars), word)
            spans = [
                (file.span(i.context_expr)[0], file.span(i.optional_vars or i.context_expr)[1])
                for i in items
            ]
            at = items.index(item)
            draft.splice(
                *(spans[at - 1][1], spans[at][1]) if at else (spans[0][0], spans[1][0]), ""
            )
        case ast.Expr(ast.Call(target)) | ast.Assign([ast.Subscript(target) | target]) if (
            _is_switch(file, target) and not within(statement, ast.Dict)
        ):
            draft.remove(statement)
        case _:
            raise DeclinedError(f"The line does more than to set {word}.")
    yield draft.candidate(f"Remove {word}")


def _catches_checks(program: Program) -> bool:
    return any(
        method_calls(attempt.body, "backward") or "FloatingPointError" in ast.unparse(attempt)
        for file in program.mentioning(r"\bexcept\b")
        for attempt in within(file.tree, ast.Try)
        if any(
            handler.type is None or "Error" in ast.unparse(handler) for handler in attempt.handlers
        )
    )


def _is_switch(file: File, node: ast.expr) -> bool:
    return bool(_SWITCHES.fullmatch(file.full_name(node)))


def remove_call(site: Site, name: str) -> Iterator[Candidate]:
    calls = (
        s for s in site.statements if isinstance(s, ast.Expr) and site.file.called(s.value) == name
    )
    draft = Draft(site.file)
    draft.remove(one(calls, f"{name}() as a statement of its own"))
    yield draft.candidate(f"Remove {name}()")


def freeze(site: Site) -> Iterator[Candidate]:
    """Before the loop that updates the model. The finding's own line is only where a pause fell."""
    steps = [
        (file, call)
        for file in site.program.mentioning(r"\.backward\(")
        for call in method_calls(file.tree, "backward")
    ]
    file, inside = steps[0] if len(steps) == 1 else (site.file, site.statement)
    loops = [each for each in file.above(inside) if isinstance(each, ast.For | ast.While)]
    if not loops or any(site.program.mentioning(r"gc\.(freeze|disable)")):
        raise DeclinedError("It is not clear where the set-up ends.")
    draft = Draft(file)
    draft.insert(loops[-1], f"{draft.spell('gc.freeze', loops[-1])}()")
    yield draft.candidate("Call gc.freeze() before the loop")


def optimizers(program: Program) -> list[tuple[File, ast.Call]]:
    return program.calls("optim", r"torch\.optim\.([a-z]+\.)?[A-Z]\w*")


def optimizer(site: Site, name: str, option: str) -> Iterator[Candidate]:
    drafts: dict[File, Draft] = {}
    for file, call in optimizers(site.program):
        if file.called(call).endswith(f".{name}"):
            for other in {"fused", "foreach", "differentiable"} - {option}:
                if (value := keyword(call, other)) and not is_constant(value, False, None):
                    raise DeclinedError(f"{name} is given `{other}`, which excludes `{option}`.")
            drafts.setdefault(file, Draft(file)).set_arguments(call, {option: True})
    if not drafts:
        raise DeclinedError(f"No line of yours creates torch.optim.{name}.")
    first, *others = drafts.values()
    yield first.candidate(f"Create {name} with {option}=True", *others)


def sparse_embedding(site: Site) -> Iterator[Candidate]:
    made = optimizers(site.program)
    if not made or not all(_takes_sparse(file, call) for file, call in made):
        raise DeclinedError(
            "Only SGD and Adagrad without weight decay or momentum gain from sparse gradients."
        )
    if any(site.program.mentioning(r"clip_grad_|gradient_clip_val")):
        raise HazardError("Sparse gradients cannot be clipped.")
    file, calls = site.file, site.nodes(ast.Call)
    values = [*calls, *(value for call in calls for value in file.values(call.func))]
    tables = (
        value
        for value in values
        if isinstance(value, ast.Call)
        and re.fullmatch(r"torch\.nn\.(Embedding|functional\.embedding)", file.called(value))
    )
    draft = Draft(file)
    draft.set_arguments(one(tables, "embedding that this file creates"), {"sparse": True})
    yield draft.candidate("Create the embedding with sparse=True")


def _takes_sparse(file: File, call: ast.Call) -> bool:
    is_plain = len(call.args) <= 2 and not within(call, ast.Dict)
    return (
        file.called(call).endswith((".SGD", ".Adagrad"))
        and is_plain
        and all(
            each.arg not in (None, "weight_decay", "momentum", "fused")
            or is_constant(each.value, 0)
            for each in call.keywords
        )
    )


def use_cache(site: Site) -> Iterator[Candidate]:
    if any(site.program.mentioning(r"def generate\(")):
        raise DeclinedError("The model has a `generate` of its own, which needs a cache written.")
    draft = Draft(site.file)
    call = one(method_calls(site.statements, "generate"), "call of generate")
    draft.set_arguments(call, {"use_cache": True})
    yield draft.candidate("Generate with use_cache=True")
