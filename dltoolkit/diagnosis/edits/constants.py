"""Whether what an edit would turn into a constant stays the same, in all of the user's files.

A trial sees only the first steps. It misses a schedule that acts in every thousandth, so the text
has to show that there is none. Objects are told apart by their names, which errs towards declining.
"""

import ast
import math
import os
import re
from collections.abc import Iterator, Sequence

from dltoolkit.diagnosis.edits.base import HazardError
from dltoolkit.diagnosis.edits.flow import calls_model, mutated, reach, require_pure, root
from dltoolkit.diagnosis.edits.program import (
    FUNCTIONS,
    File,
    Program,
    bound_name,
    method,
    receiver,
    within,
)

Code = tuple[File, ast.AST]

_CONSTRUCTORS = ("__init__", "__post_init__", "setup")
_WRAPPERS = re.compile(r"functools\.partial|jax\.(grad|value_and_grad|vmap|jac\w+|hessian)")
_FRAMEWORKS = ("torch", "jax", "numpy")
_OF_ANY_ARRAY = {"data", "shape", "dtype", "device", "T"}


def require_constant(program: Program, file: File, nodes: Sequence[ast.AST]) -> None:
    """Declines if the program may change what these nodes read between two of their runs."""
    variables, attributes = set[tuple[object, ...]](), set[str]()
    for other, code in _reached(program, file, nodes):
        for name in within(code, ast.Name):
            is_own = any(other.holds(code, each) for each in other.bindings(name.id, name))
            if not ((is_own and code in nodes) or _is_library(program, other, name)):
                attributes |= _attributes(other, name)
            if not is_own:
                variables |= _variables(program, other, name)
    words = {str(each[0]) for each in variables} | attributes
    for other in program.mentioning(rf"\b({'|'.join(words)})\b") if words else ():
        for name in _changed(program, other):
            found = _variables(program, other, name)
            shared = {str(each[0]) for each in found & variables} - {"self"}
            shared |= _attributes(other, name) & attributes
            function = other.around(name, ast.FunctionDef)
            is_built = name.id == "self" and function and function.name in _CONSTRUCTORS
            if shared and not is_built and _Runs(program, file, nodes[0]).surround(other, name):
                raise HazardError(
                    f"{os.path.basename(other.path)}:{name.lineno} may change `{min(shared)}` in a "
                    "later step. As it stands, this fix would keep the first value."
                )


def require_no_effect(program: Program, file: File, nodes: Sequence[ast.AST]) -> None:
    """Declines if a function that they call, in any file, does more than to compute."""
    reached = _reached(program, file, nodes)
    for other, code in reached:
        is_inner = any((other, outer) in reached for outer in other.above(code))
        if not (code in nodes or is_inner):
            require_pure(other, [code])


def _reached(program: Program, file: File, nodes: Sequence[ast.AST]) -> list[Code]:
    """The nodes, and the user's functions and methods that they name, at any depth."""
    found: list[Code] = [(file, node) for node in nodes]
    for other, code in found:
        named = (n for n in ast.walk(code) if isinstance(n, ast.Name | ast.Attribute))
        for each in (each for node in named for each in _functions(program, other, node)):
            found += [each] * (each not in found)
    return found


def _definitions(program: Program, file: File, node: ast.expr) -> Iterator[Code]:
    """What is bound to this name, here or in the file that it is imported from."""
    module, _, name = file.full_name(node).rpartition(".")
    if not name:
        yield from ((file, value) for value in file.values(node))
    elif program.has_module(module):
        for other in program.mentioning(rf"\b(def|class) {name}\b"):
            yield from ((other, each) for each in other.tree.body if bound_name(each) == name)


def _functions(program: Program, file: File, node: ast.expr) -> Iterator[Code]:
    """The function that it names, or the method, if the text shows its object's class."""
    for other, each in _definitions(program, file, node):
        if isinstance(each, FUNCTIONS) or _WRAPPERS.fullmatch(other.called(each)):
            yield other, each
    wanted = ["__call__", "forward"]
    if isinstance(node, ast.Attribute):
        wanted, node = [node.attr], node.value
    elif getattr(file.parents[node], "func", None) is not node:
        return
    made = (value.func for value in file.values(node) if isinstance(value, ast.Call))
    classes = [each for maker in made for each in _definitions(program, file, maker)]
    if ast.unparse(node) == "self" and (owner := file.around(node, ast.ClassDef)):
        classes = [(file, owner)]
    for other, each in classes:
        if isinstance(each, ast.ClassDef):
            methods = (m for m in each.body if isinstance(m, ast.FunctionDef))
            yield from ((other, m) for m in methods if m.name in wanted)


def _is_library(program: Program, file: File, name: ast.Name) -> bool:
    full = file.full_name(name)
    return bool(full) and not program.has_module(full)


def _attributes(file: File, name: ast.Name) -> set[str]:
    """The `grid` and `pos` of `sim.grid.pos.mul_(2)`, given its `sim`."""
    found, node = set[str](), file.parents[name]
    while isinstance(node, ast.Attribute | ast.Subscript) and root(node) is name:
        if isinstance(node, ast.Attribute) and getattr(file.parents[node], "func", 0) != node:
            found.add(node.attr)
        node = file.parents[node]
    return found - _OF_ANY_ARRAY


def _variables(program: Program, file: File, name: ast.Name) -> set[tuple[object, ...]]:
    """Its name, with its bindings if it is local. Files share those of the top level by name."""
    if full := file.full_name(name):
        parts = (file.full_name(file.parents[name]) or full).split(".")
        if not program.has_module(full):  # A recording leaves out a file that only holds values.
            return {(parts[1], parts[0])} if parts[1:] and parts[0] not in _FRAMEWORKS else set()
        is_module = program.has_module(full, exactly=True)
        words = [*_attributes(file, name), *[full.rpartition(".")[2]] * (not is_module)]
        return {(word,) for word in words}
    bound = file.bindings(name.id, name)
    return {(name.id,) if bound == file.bindings(name.id, file.tree) else (name.id, *bound)}


def _changed(program: Program, file: File) -> Iterator[ast.Name]:
    """The variables that `global` sets, or whose object changes here or in a callee."""
    yield from mutated(file.tree)
    for declared in within(file.tree, ast.Global):
        names = within(file.scope(declared), ast.Name)
        yield from (n for n in names if n.id in declared.names and isinstance(n.ctx, ast.Store))
    for statement in within(file.tree, ast.Expr):  # A call without a result is there to change.
        if isinstance(call := statement.value, ast.Call):
            for other, function in _functions(program, file, call.func):
                yield from _changed_arguments(call, other, function)


def _changed_arguments(call: ast.Call, file: File, function: ast.AST) -> Iterator[ast.Name]:
    parameters = [each.arg for each in within(getattr(function, "args", []), ast.arg)]
    parameters = parameters[parameters[:1] == ["self"] :]
    given = dict(zip(parameters, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
    given |= {"self": receiver(call)} if method(call) else {}
    for changed in mutated(list(reach(file, function))):
        if changed.id in given and isinstance(name := root(given[changed.id]), ast.Name):
            yield name


class _Runs:
    """The places that make a node run: itself, and the calls that lead to it."""

    def __init__(self, program: Program, file: File, node: ast.AST) -> None:
        self._program = program
        places: list[Code] = [(file, node)]
        for other, place in places:
            places += [each for each in self._callers(other, place) if each not in places]
        self._places = [each for each in places if not isinstance(each[1], ast.FunctionDef)]
        self._are_known = not any(self._is_callback(*each) for each in places)

    def surround(self, file: File, node: ast.AST) -> bool:
        """Whether one may come before this node, and another after it."""
        waiting: list[Code] = [(file, node)]
        for other, each in waiting:
            function = other.around(each, ast.FunctionDef)
            runs = [
                place
                for owner, place in self._places
                if owner is other and other.around(place, ast.FunctionDef) is function
            ]
            loops = [n for n in other.above(each) if isinstance(n, ast.For | ast.While)]
            starts = [other.span(run)[0] for run in runs]
            if (
                any(other.holds(loop, run) for loop in loops for run in runs)
                or (loops and not self._are_known)
                or min(starts, default=math.inf) < other.span(each)[0] < max(starts, default=0)
                or self._is_callback(other, each)
            ):
                return True
            waiting += [caller for caller in self._callers(other, each) if caller not in waiting]
        return False

    def _is_callback(self, file: File, node: ast.AST) -> bool:
        """Whether its function is passed on or never named, so that it may run at any time."""
        callers = self._callers(file, node)
        is_called = (getattr(f.parents[each], "func", None) is each for f, each in callers)
        return bool(_function(file, node)) and not (callers and all(is_called))

    def _callers(self, file: File, node: ast.AST) -> list[Code]:
        """Where its function is named. A model may run in any call of one."""
        if not (function := _function(file, node)):
            return []
        name = bound_name(file.parents[function]) if function.name == "__init__" else function.name
        is_model = name in ("forward", "__call__")
        return [
            (other, each.func if isinstance(each, ast.Call) else each)
            for other in self._program.mentioning("" if is_model else rf"\b{name}\b")
            for each in other.nodes
            if name in (getattr(each, "id", None), getattr(each, "attr", None))
            or (is_model and calls_model(other, each))
        ]


def _function(file: File, node: ast.AST) -> ast.FunctionDef | None:
    return node if isinstance(node, ast.FunctionDef) else file.around(node, ast.FunctionDef)
