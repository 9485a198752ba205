"""Replace an attribute for a while, and act when a module has been imported."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import ModuleType
from typing import Any

Undo = Callable[[], None]

_ROOT = str(Path(__file__).parents[2])


def patch(owner: object, name: str, value: object) -> Undo:
    own = vars(owner)
    undo = functools.partial(setattr, owner, name, own[name]) if name in own else None
    setattr(owner, name, value)
    return undo or functools.partial(delattr, owner, name)


def wrap_targets(wrap: Callable[[BaseProcess, Any], Any]) -> Undo:
    """`wrap` gives another function for a new process of `multiprocessing` to run, or None."""
    start = BaseProcess.start

    @functools.wraps(start)
    def wrapper(process: BaseProcess) -> None:
        wrapped = None
        with contextlib.suppress(Exception):  # It must start, recorded or not.
            wrapped = wrap(process, vars(process)["_target"])
        if not wrapped:
            return start(process)
        vars(process)["_target"] = wrapped
        sys.path.append(_ROOT)  # A fresh interpreter is given this path, and must find the wrapper.
        try:
            return start(process)
        finally:
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(_ROOT)]

    return patch(BaseProcess, "start", wrapper)


def python_running(module: str) -> list[str]:
    """Python's arguments to run a `main` of this very package, with `sys.path` as it would be."""
    name = f"dltoolkit.{module}"
    code = f"import sys; sys.path.append({_ROOT!r}); import {name}; sys.path.pop(); {name}.main()"
    return ["-P", "-c", code]


def after_import(name: str, callback: Callable[[], None]) -> None:
    """The callback runs before the statement that imports the module binds any name."""
    if name in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback
        self._searching = False

    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader and spec.origin:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                undo()
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._callback()

            undo = patch(loader, "exec_module", exec_module)
        return spec
