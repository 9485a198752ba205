"""Edits that compile code, or keep it from being compiled again or cut in two."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import cast

from dltoolkit.diagnosis.edits import repeats
from dltoolkit.diagnosis.edits.base import Candidate, DeclinedError, HazardError, one
from dltoolkit.diagnosis.edits.constants import require_constant, require_no_effect
from dltoolkit.diagnosis.edits.draft import Draft
from dltoolkit.diagnosis.edits.flow import (
    draws_random,
    reach,
    require_pure,
)
from dltoolkit.diagnosis.edits.program import (
    File,
    Program,
    Site,
    has,
    is_constant,
    keyword,
    method,
    method_calls,
    receiver,
    same,
    within,
)
from dltoolkit.diagnosis.edits.settings import optimizers
from dltoolkit.diagnosis.edits.tracing import require_no_value, require_settled, require_traceable

_COMPILE = "torch.compile"
_JITS = r"jax\.jit|equinox\.filter_jit|flax\.nnx\.jit"


def compile_function(site: Site, mode: str = "", is_on_cpu: bool = False) -> Iterator[Candidate]:
    file, function, draft = site.file, site.function, Draft(site.file)
    if any(each in function.decorator_list for each in _wrappers(file, function, _COMPILE)):
        raise DeclinedError("The function is compiled already.")
    if method_calls(function, "backward", "step") or has(function, ast.Yield):
        raise DeclinedError("The function holds more than a forward pass.")
    _require_compilable(site.program, file, function, is_on_cpu)
    draft.decorate(function, draft.spell(_COMPILE, function) + (mode and f'(mode="{mode}")'))
    yield draft.candidate(
        f"Compile {function.name} with torch.compile{mode and ', as a CUDA graph'}",
        reorders_random=draws_random(file, function),
    )


def _require_compilable(program: Program, file: File, code: ast.AST, is_on_cpu: bool) -> None:
    calls = within(list(reach(file, code)), ast.Call)
    if any(re.search(r"\.(half|bfloat16)\(\)\.|float16\)\.", ast.unparse(c.func)) for c in calls):
        raise HazardError("The compiler leaves out the rounding of a cast to 16 bits and back.")
    if is_on_cpu and any(re.fullmatch(r"torch\.(rand\w*|normal)", file.called(c)) for c in calls):
        raise HazardError("On a CPU, compiled code draws random numbers slowly. Draw them outside.")
    _require_first_order(program)


def _require_first_order(program: Program) -> None:
    if any(program.mentioning(r"create_graph ?= ?True")):
        raise HazardError("Compiled code has no second derivative, which create_graph=True needs.")


def compile_model(site: Site, mode: str = "") -> Iterator[Candidate]:
    """In place, so that the names in its checkpoints stay the same."""
    compiled = [
        (file, node)
        for file in site.program.mentioning(r"\bcompile\b")
        for node in file.nodes
        if file.full_name(node) == _COMPILE
    ]
    if compiled:
        file, name = one(compiled, "torch.compile", "The program")
        draft, call = Draft(file), _call_of(file, name)
        if not mode or (
            isinstance(call, ast.Call)
            and any(keyword(call, each) for each in ("mode", "options", "backend"))
        ):
            raise DeclinedError("The model is compiled already, with settings of its own.")
        _set(draft, call, "mode", f'"{mode}"')
        yield draft.candidate(f'Compile with mode="{mode}", as a CUDA graph')
        return
    file, made = one(optimizers(site.program), "optimizer", "The program")
    model = receiver(one(method_calls(made, "parameters"), "model", "The optimizer"))
    if not any(same(call.func, model) for call in within(file.tree, ast.Call)) or same(
        model, ast.Name("self")
    ):
        raise DeclinedError("The model is not called in the file that gives it to its optimizer.")
    _require_first_order(site.program)
    draft, setting = Draft(file), mode and f'mode="{mode}"'
    draft.insert(file.statement(made), f"{file.code(model)}.compile({setting})", after=True)
    yield draft.candidate(
        f"Compile the model with torch.compile{mode and ', as a CUDA graph'}",
        reorders_random=any(site.program.mentioning(r"(?i)dropout")),
    )


def jit(site: Site, package: str = "") -> Iterator[Candidate]:
    file, function, draft = site.file, site.function, Draft(site.file)
    name = _jit_for(site.program, package)
    parameters = [each.arg for each in within(function.args, ast.arg)]
    scope = file.scope(function)
    runs_once = scope is file.tree or has(scope, ast.For, ast.While)
    is_plain = function in getattr(scope, "body", []) and not isinstance(scope, ast.ClassDef)
    if function.decorator_list or not (parameters and runs_once and is_plain):
        raise DeclinedError("Only a plain function with arguments, defined once, is jitted.")
    for call in within(function, ast.Call):
        is_object = method(call) in ("", "apply", "update", "init") and package != "equinox"
        if is_object and ast.unparse(receiver(call)) in parameters:
            raise DeclinedError("An argument is a function or a model, and jit takes only arrays.")
    require_traceable(file, function.body, parameters)
    require_settled(file, [function])
    require_no_effect(site.program, file, [function])
    require_constant(site.program, file, [function])
    _require_no_order(file)
    draft.decorate(function, draft.spell(name, function))
    yield draft.candidate(f"Put {function.name} under {name}")


def jit_call(site: Site, callee: str, package: str = "") -> Iterator[Candidate]:
    """A library's function, or one that is held by a variable."""
    file, call, draft = site.file, site.call_of(callee), Draft(site.file)
    if any(isinstance(each.value, str) for each in within(call, ast.Constant)):
        raise DeclinedError("A jitted function takes no string.")
    if isinstance(file.parents[call], ast.Expr):
        raise DeclinedError("The call has no result, so it works by a side effect.")
    functions = [
        each for each in reach(file, file.values(call.func)) if isinstance(each, ast.FunctionDef)
    ]
    require_pure(file, functions)
    require_settled(file, functions)
    require_no_effect(site.program, file, [call.func])
    require_constant(site.program, file, [call.func])
    name = _jit_for(site.program, package)
    wanted = f"jitted_{callee.rpartition('.')[2]}"
    repeats.keep(draft, call.func, wanted, f"{draft.spell(name, file.outermost(call))}({callee})")
    yield draft.candidate(f"Put {callee} under {name}")


def _require_no_order(file: File) -> None:
    """`jit` sorts the keys of each dictionary that goes in or comes out."""
    keys = ([ast.unparse(k) for k in each.keys if k] for each in within(file.tree, ast.Dict))
    uses = (call for call in method_calls(file.tree, "values") if not _is_totalled(file, call))
    if any(uses) and any(each != sorted(each) for each in keys):
        raise HazardError("jit sorts a dictionary's keys, which changes the order of .values().")


def _is_totalled(file: File, node: ast.AST) -> bool:
    return any(
        file.called(each) in ("sum", "min", "max", "all", "any") for each in file.above(node)
    )


def _jit_for(program: Program, package: str) -> str:
    if package == "nnx":
        raise DeclinedError("There is no edit for NNX modules.")
    if package != "equinox" and any(program.mentioning(r"\bnnx\b")):
        raise HazardError("NNX modules need nnx.jit, as plain jax.jit loses their updates.")
    return "equinox.filter_jit" if package == "equinox" else "jax.jit"


def dynamic_shapes(site: Site, callee: str = "") -> Iterator[Candidate]:
    draft = Draft(site.file)
    for wrapper in _compilers(site, callee, _COMPILE):
        _set(draft, wrapper, "dynamic", "True")
    yield draft.candidate("Compile with dynamic=True")


def not_static(site: Site, callee: str = "", arguments: Sequence[str] = ()) -> Iterator[Candidate]:
    """Without a call to go by, the line's function has those traced that it only computes with."""
    file, draft = site.file, Draft(site.file)
    for wrapper in _compilers(site, callee, _JITS):
        if not isinstance(wrapper, ast.Call):
            continue
        function = _wrapped(file, wrapper)
        if not function:
            raise DeclinedError("The jitted function is defined in another file.")
        parameters = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        traced = {name for name in parameters if _is_operand(file, function, name)}
        if callee:
            traced = set(_changing(site.call_of(callee), arguments, parameters))
        require_no_value(file, function.body, traced)
        values: dict[str, object] = {}
        for given in wrapper.keywords:
            if given.arg in ("static_argnums", "static_argnames"):
                items = getattr(given.value, "elts", [given.value])
                if not all(isinstance(item, ast.Constant) for item in items):
                    raise DeclinedError(f"`{given.arg}` is not written out.")
                numbers = [n for n, name in enumerate(parameters) if name in traced]
                kept = [file.code(i) for i in items if not is_constant(i, *traced, *numbers)]
                if len(kept) < len(items):
                    values[given.arg] = (
                        f"({', '.join(kept)}{',' * (len(kept) == 1)})" if kept else None
                    )
        draft.set_arguments(wrapper, values)
    yield draft.candidate("Trace the argument that changes, instead of making it static")


def _is_operand(file: File, function: ast.FunctionDef, name: str) -> bool:
    parents = [file.parents[use] for use in file.uses(name, function.body[0])]
    return bool(parents) and all(isinstance(each, ast.BinOp | ast.UnaryOp) for each in parents)


def as_array(site: Site, callee: str, arguments: list[str], is_jax: bool) -> Iterator[Candidate]:
    file, call, draft = site.file, site.call_of(callee), Draft(site.file)
    function = file.definition(call.func)
    parameters = [each.arg for each in function.args.args] if function else []
    changing = _changing(call, arguments, parameters)
    if function:
        require_no_value(file, function.body, changing)
    array = "jax.numpy.asarray" if is_jax else "torch.tensor"
    for value in changing.values():
        for each in (value, *file.values(value)):
            if isinstance(each, ast.Dict | ast.Tuple | ast.List | ast.JoinedStr | ast.Starred):
                raise DeclinedError("The argument that changes is not a number.")
        draft.replace(value, f"{draft.spell(array, call)}({file.code(value)})")
    yield draft.candidate(f"Pass the number that changes as {'an array' if is_jax else 'a tensor'}")


def _changing(
    call: ast.Call, arguments: Sequence[str], parameters: list[str]
) -> dict[str, ast.expr]:
    """The values that the recording spells so, by their parameters or else their positions."""
    names = dict(enumerate(parameters))
    found = {
        names.get(n, str(n)): a for n, a in enumerate(call.args) if ast.unparse(a) in arguments
    }
    return found | {k.arg or "": k.value for k in call.keywords if ast.unparse(k) in arguments}


def _compilers(site: Site, callee: str, pattern: str) -> list[ast.AST]:
    """The calls and decorators that compile what the line calls, or else the line's function."""
    file = site.file
    values = file.values(site.call_of(callee).func) if callee else [site.function]
    found: list[ast.AST] = [v for v in values if re.fullmatch(pattern, file.called(v))]
    for function in (value for value in values if isinstance(value, ast.FunctionDef)):
        found += _wrappers(file, function, pattern)
    if not found:
        raise DeclinedError("The call that compiles this function is not in its file.")
    return list(dict.fromkeys(found))


def _wrappers(file: File, function: ast.FunctionDef, pattern: str) -> list[ast.AST]:
    names = (n for n in file.nodes if re.fullmatch(pattern, file.full_name(n)))
    return [call for name in names if _wrapped(file, call := _call_of(file, name)) is function]


def _call_of(file: File, name: ast.AST) -> ast.AST:
    """That which gives it its options, which may be a `partial`. Else the bare decorator."""
    parent = file.parents[name]
    return parent if isinstance(parent, ast.Call) else name


def _wrapped(file: File, wrapper: ast.AST) -> ast.FunctionDef | None:
    parent = file.parents[wrapper]
    if isinstance(parent, ast.FunctionDef) and wrapper in parent.decorator_list:
        return parent
    return next(filter(None, map(file.definition, getattr(wrapper, "args", [])[:1])), None)


def _set(draft: Draft, wrapper: ast.AST, name: str, code: str) -> None:
    if isinstance(wrapper, ast.Call):
        draft.set_arguments(wrapper, {name: code})
    elif _wrapped(draft.file, wrapper):
        draft.replace(wrapper, f"{draft.file.code(wrapper)}({name}={code})")


def where(site: Site) -> Iterator[Candidate]:
    """Both branches are then computed, so they must be cheap and cannot give a NaN."""
    file, draft = site.file, Draft(site.file)
    branch = one(
        (n for n in within(file.tree, ast.If) if n.lineno <= site.line <= (n.test.end_lineno or 0)),
        "`if`",
    )
    match branch:
        case ast.If(body=[ast.Assign([ast.Name(name) as other], value)], orelse=[]) if any(
            each.id == name for each in within(value, ast.Name)
        ):
            start, otherwise = f"{name} = ", cast(ast.expr, other)
        case ast.If(body=[ast.Assign([target], value)], orelse=[ast.Assign([twin], otherwise)]) if (
            same(target, twin)
        ):
            start = f"{file.code(target)} = "
        case ast.If(
            body=[ast.Return(ast.expr() as value)], orelse=[ast.Return(ast.expr() as otherwise)]
        ):
            start = "return "
        case _:
            raise DeclinedError("The `if` does more than to choose between two values.")
    is_test = isinstance(branch.test, ast.Compare) and len(branch.test.ops) == 1
    if (
        not is_test
        or method_calls(branch.test, "item")
        or not all(map(_is_safe, (value, otherwise)))
    ):
        raise DeclinedError("The branch that is not taken may be costly, or give a NaN.")
    tested = {name.id for name in within(branch.test, ast.Name)}
    products = (n for n in within([value, otherwise], ast.BinOp) if isinstance(n.op, ast.Mult))
    for factors in ({name.id for name in within(product, ast.Name)} for product in products):
        if factors & tested and factors - tested:
            raise HazardError(
                "If the test guards against an infinite factor, gradients become NaN."
            )
    choice = ", ".join(map(file.code, (branch.test, value, otherwise)))
    comments = re.findall(r"[ \t]*#[^\r\n]*", file.code(branch))
    code = f"{start}{draft.spell('torch.where', branch)}({choice}){''.join(comments)}"
    if file.code(branch).startswith("elif"):
        code = f"else:\n{draft.indent(branch)}{draft.unit()}{code}"
    draft.replace(branch, code)
    yield draft.candidate("Choose with torch.where instead of `if`")


def _is_safe(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
            return _is_safe(left) and _is_safe(right)
        case ast.BinOp(operand, ast.Div(), ast.Constant()) | ast.UnaryOp(ast.USub(), operand):
            return _is_safe(operand)
        case ast.Name() | ast.Constant(int() | float()):
            return True
    return False
