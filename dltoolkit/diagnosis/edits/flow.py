"""What code reads, changes and does besides computing, as far as its text shows."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from dltoolkit.diagnosis.edits.aliases import with_aliases
from dltoolkit.diagnosis.edits.base import HazardError
from dltoolkit.diagnosis.edits.program import File, bound_name, method, receiver, within

RANDOM = re.compile(r"(?i)rand|dropout|sample\b|normal_?\b|uniform|bernoulli|multinomial|noise")

_MUTATING = re.compile(r"[a-z]\w*[a-z0-9]_|append|extend|insert|pop|setdefault|write")
_WITHOUT_RESULT = re.compile(
    r"setattr|.*\.(update|clear|add|remove|sort|reverse|fill|shuffle|load_state_dict)"
)
_INITIALIZER = re.compile(r"(\binit|^torch)\.\w*[a-z]_$")  # It changes its first argument.
_TRAINING = ("backward", "step", "zero_grad")
_EFFECTS = re.compile(r"print|open|input|next|(numpy\.random|random|time|os|logging|wandb)\..*")
_GENERATORS = re.compile(r"numpy\.random\.(default_rng|RandomState|Generator)|random\.Random")
_TRAINED = re.compile(r"requires_grad|[pP]arameter|\.weight|\.bias|\b[A-Z][a-z]\w*\(")


def is_plain(node: ast.AST) -> bool:
    """Evaluating it once more, or not at all, changes nothing."""
    calls = (ast.unparse(call.func) for call in within(node, ast.Call))
    effects = (isinstance(n, ast.NamedExpr | ast.Yield | ast.Await) for n in ast.walk(node))
    return set(calls) <= {"len"} and not any(effects)


def root(node: ast.AST) -> ast.AST:
    """The `x` of `x.grad[0].abs()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node


def free_names(file: File, node: ast.AST) -> list[ast.Name]:
    """The variables that it reads and does not bind itself. Imports and builtins are left out."""
    return [
        name
        for name in within(node, ast.Name)
        if not file.full_name(name)
        and not any(file.holds(node, each) for each in file.bindings(name.id, name))
    ]


def mutated(nodes: ast.AST | Iterable[ast.AST]) -> Iterator[ast.Name]:
    """The variables whose object is changed in place there."""
    for node in within(nodes, ast.AST):
        target: ast.AST | None = None
        match node:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                target = node
            case ast.AugAssign(target=target) | ast.keyword("out", target):
                pass
            case ast.Call(func, args, named) if _INITIALIZER.search(ast.unparse(func)):
                target = next(iter([*args, *(k.value for k in named if k.arg == "tensor")]), None)
            case ast.Call() if _MUTATING.fullmatch(method(node)):
                target = receiver(node)
            case ast.Expr(ast.Call() as call) if _WITHOUT_RESULT.fullmatch(ast.unparse(call.func)):
                is_function = not method(call) or method(call) == "shuffle"
                target = call.args[0] if is_function and call.args else receiver(call)
        if target and isinstance(name := root(target), ast.Name):
            yield name


def touched(file: File, nodes: ast.AST | Iterable[ast.AST]) -> Iterator[ast.Name]:
    """Those, and the variables whose memory they may share."""
    return (alias for name in mutated(nodes) for alias in with_aliases(file, name))


def changes(file: File, nodes: ast.AST | Sequence[ast.AST], expression: ast.AST) -> bool:
    """Whether these nodes, or the file's functions that they call, set or change what it reads."""
    read = {(n.id, *file.bindings(n.id, n)) for n in free_names(file, expression)}
    reached = list(reach(file, nodes))
    own = set(within(nodes, ast.AST))  # A function that is only called is not defined anew.
    bound = (
        n for n in within(reached, ast.AST) if bound_name(n) and (n in own or n not in reached)
    )
    names = (
        (bound_name(node) or ast.unparse(node), node) for node in (*bound, *touched(file, reached))
    )
    return any((name, *file.bindings(name, node)) in read for name, node in names)


def may_change_elsewhere(file: File, name: ast.Name) -> bool:
    """Whether another function, or a loop, changes a variable or an attribute that is so called.

    That may be the same object under another binding, and happen too rarely for a recording to see.
    """
    aliases = (value for value in file.values(name) if isinstance(value, ast.Attribute | ast.Name))
    words = {word for each in (name, *map(root, aliases)) for word in _path(file, each)}
    for changed in mutated(file.tree):
        function = file.around(changed, ast.FunctionDef)
        if function and (function.name == "__init__" or file.holds(function, name)):
            continue
        is_named = words & _path(file, changed)
        if is_named and (
            function or file.around(changed, ast.For) or file.around(changed, ast.While)
        ):
            return True
    return False


def _path(file: File, name: ast.AST) -> set[str]:
    """The `sim` and `grid` of `sim.grid.mul_(2)`, given its `sim`. `self` says nothing."""
    words = {getattr(name, "id", "self")}
    for outer in itertools.takewhile(lambda n: isinstance(n, ast.Attribute), file.above(name)):
        if isinstance(outer, ast.Attribute) and getattr(file.parents[outer], "func", 0) != outer:
            words.add(outer.attr)
    return words - {"self", "data", "shape", "dtype"}


def is_settled(file: File, name: ast.Name) -> bool:
    """Whether it is set once or only before this, outside loops, and is never changed."""
    bound = file.bindings(name.id, name)
    for binding in bound:
        scope, loop = (
            file.scope(binding),
            file.around(binding, ast.For) or file.around(binding, ast.While),
        )
        is_late = bool(bound[1:]) and file.span(binding) > file.span(name)
        if is_late or (loop and file.scope(loop) is scope) or not file.holds(scope, name):
            return False
    shared = {(each.id, *file.bindings(each.id, each)) for each in with_aliases(file, name)}
    changed = ((each.id, *file.bindings(each.id, each)) for each in touched(file, file.tree))
    is_shared = any(name.id in each.names for each in within(file.tree, ast.Global))
    return bool(bound) and not is_shared and shared.isdisjoint(changed)


def is_global(file: File, name: ast.Name) -> bool:
    """Whether it is settled, and new code at the top level can read it."""
    return is_settled(file, name) and file.bindings(name.id, name) == file.bindings(
        name.id, file.tree
    )


def reach(file: File, nodes: ast.AST | Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes, and the functions of this file that they name, at any depth."""
    waiting, seen = [nodes] if isinstance(nodes, ast.AST) else list(nodes), set()
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            waiting += filter(None, map(file.definition, within(node, ast.Name)))


def calls_model(file: File, node: ast.AST) -> bool:
    """Whether it calls what a variable or `self` holds, and not a function or a method."""
    if not isinstance(node, ast.Call) or file.called(node) or file.definition(node.func):
        return False
    if ast.unparse(receiver(node)) == "self" and (owner := file.around(node, ast.ClassDef)):
        return method(node) == "forward" or method(node) not in map(bound_name, owner.body)
    return method(node) in ("", "forward")


def may_be_trained(values: Iterable[ast.AST]) -> bool:
    return any(_TRAINED.search(ast.unparse(value)) for value in values)


def draws_random(file: File, nodes: ast.AST | Iterable[ast.AST]) -> bool:
    calls = within(list(reach(file, nodes)), ast.Call)
    return any(RANDOM.search(ast.unparse(call.func)) for call in calls)


def uses_generator(file: File, node: ast.AST) -> bool:
    """Whether it calls a method of a random generator that the file makes outside its function."""
    if not (isinstance(node, ast.Call) and method(node)):
        return False
    return any(
        _GENERATORS.fullmatch(file.called(value)) and file.scope(value) is not file.scope(node)
        for value in file.values(receiver(node))
    )


def is_mutated_later(file: File, value: ast.expr) -> bool:
    """Whether its result is changed in place, at once or through the variable that it is given."""
    statement = file.statement(value)
    if any(_MUTATING.fullmatch(method(n)) and root(n) is root(value) for n in file.above(value)):
        return True
    if not (isinstance(statement, ast.Assign) and root(statement.value) is root(value)):
        return False
    names = {name.id for name in within(statement.targets, ast.Name)}
    return any(name.id in names for name in touched(file, file.scope(statement)))


def side_effect(file: File, nodes: Iterable[ast.AST]) -> str:
    """Why it matters how often the code runs. Empty if its text shows no reason."""
    reached = list(reach(file, nodes))
    for node in within(reached, ast.AST):
        if isinstance(node, ast.Global | ast.Nonlocal | ast.Yield | ast.YieldFrom | ast.Await):
            return "The code keeps a state in Python."
        if method(node) in _TRAINING or _EFFECTS.fullmatch(file.called(node)):
            return f"The code calls {method(node) or file.called(node)}, which has a side effect."
        if uses_generator(file, node):
            return "The code draws from a random generator that has a state."
    for changed in mutated(reached):
        bound = file.bindings(changed.id, changed)
        is_local = any(file.holds(outer, each) for outer in reached for each in bound)
        if not is_local or any(isinstance(each, ast.arg) for each in bound):
            return f"The code changes an object in place: `{changed.id}`."
    return ""


def require_pure(file: File, nodes: Iterable[ast.AST]) -> None:
    if reason := side_effect(file, nodes):
        raise HazardError(reason)
