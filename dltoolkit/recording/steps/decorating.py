"""Make the function that `--step` names report its calls.

It gets a decorator when its file is compiled. That reaches every reference to it, keeps its line
numbers, and costs nothing in the rest of the program, as watching all calls would.
"""

import ast
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from dltoolkit.recording.sources import UserFiles

decorator: Callable[[Any], Any]  # Looked up by the compiled code.

_LOOK_UP = f"__import__('sys').modules[{__name__!r}].decorator"


class StepFunction:
    """`name` is that of a function or a method, after its class or module if need be."""

    def __init__(self, name: str, user_files: UserFiles, wrap: Callable[[Any], Any]) -> None:
        global decorator
        self.was_found = False
        self._parts = name.replace(":", ".").split(".")
        self._user_files = user_files

        def decorate(function: Any) -> Any:
            if isinstance(function, staticmethod | classmethod):
                return type(function)(wrap(function.__func__))
            return wrap(function)

        decorator = decorate
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def compile(self, source: bytes, file: str, module: str) -> CodeType:
        tree = ast.parse(source, file)
        self._decorate(tree, module.split("."))
        return compile(tree, file, "exec", dont_inherit=True)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            is_named = name.split(".")[0] in self._parts[:-1]
            if (is_named or self._user_files[spec.origin]) and (
                self._parts[-1].encode() in spec.loader.get_data(spec.origin)
            ):
                spec.loader = _Loader(name, spec.origin, self)
        return spec

    def _decorate(self, node: ast.AST, scope: list[str]) -> None:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            scope = [*scope, node.name]
        if isinstance(node, ast.FunctionDef) and scope[-len(self._parts) :] == self._parts:
            look_up = ast.parse(_LOOK_UP, mode="eval").body
            for part in ast.walk(look_up):
                ast.copy_location(part, node.decorator_list[0] if node.decorator_list else node)
            node.decorator_list.insert(0, look_up)
            self.was_found = True
        for child in ast.iter_child_nodes(node):
            self._decorate(child, scope)


class _Loader(SourceFileLoader):
    """Neither reads nor writes cached bytecode, which other runs use."""

    def __init__(self, name: str, path: str, step: StepFunction) -> None:
        super().__init__(name, path)
        self._step = step

    def get_code(self, fullname: str) -> CodeType:
        return self._step.compile(self.get_data(self.path), self.path, self.name)
