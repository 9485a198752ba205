"""A site's own queries, analyses and rules: the folder that DLTOOLKIT_PLUGINS names."""

import contextlib
import hashlib
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from dltoolkit.common.errors import DLToolkitError, QueryError, reason

T = TypeVar("T")

VARIABLE = "DLTOOLKIT_PLUGINS"
SUBFOLDERS = ("queries", "analyses", "rules")  # No other is searched: it might hold a recording.

_PACKAGE = "_dltoolkit_plugins_"


class PluginError(QueryError):
    """Its message begins with the file and the line at fault."""


@dataclass(frozen=True)
class Plugins:
    """The folder as it was at one moment. What is made of it may be cached by this value."""

    folder: Path = Path()
    files: tuple[Path, ...] = ()
    stamp: str = ""  # Changes when any of the files does.

    def ending(self, suffix: str) -> list[Path]:
        """A file whose name begins with `_` is only there for the others to use."""
        return [path for path in self.files if path.suffix == suffix and path.name[0] != "_"]


_given: ContextVar[Plugins | None] = ContextVar("plugins", default=None)


def current() -> Plugins:
    if given := _given.get():
        return given
    if not (chosen := os.getenv(VARIABLE)):
        return Plugins()
    folder = Path(os.path.abspath(os.path.expanduser(chosen)))
    try:
        nested = (path for name in SUBFOLDERS for path in (folder / name).rglob("*"))
        files = sorted(
            path
            for path in (*folder.iterdir(), *nested)
            if path.is_file() and not any(map(_is_hidden, path.relative_to(folder).parts))
        )
        states = [(str(path.relative_to(folder)), _state(path)) for path in files]
    except OSError as error:
        raise PluginError(
            f"{error.filename}: cannot be read: {reason(error)}. "
            f"{VARIABLE} must name a folder of plug-ins."
        ) from error
    return Plugins(folder, tuple(files), hashlib.sha256(ascii(states).encode()).hexdigest()[:16])


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _state(path: Path) -> object:
    """Other files count too, since the code may read them."""
    if path.suffix in (".py", ".sql"):
        return path.read_bytes()
    return path.stat().st_size, path.stat().st_mtime_ns


@contextlib.contextmanager
def using(plugins: Plugins) -> Iterator[None]:
    """In the block these are current, whatever the environment and the folder say by now."""
    token = _given.set(plugins)
    try:
        yield
    finally:
        _given.reset(token)


def declared(plugins: Plugins, type_: type[T]) -> list[T]:
    """The values of this type in the Python files. One that several files import counts once."""
    values = (value for module in _modules(plugins) for value in vars(module).values())
    return list({id(value): value for value in values if isinstance(value, type_)}.values())


@cache
def _modules(plugins: Plugins) -> list[ModuleType]:
    """The folder becomes a package, with a new name after each edit."""
    if not (paths := plugins.ending(".py")):
        return []
    package = ModuleType(f"{_PACKAGE}{abs(hash(plugins))}")
    package.__path__ = [str(plugins.folder)]
    sys.modules.setdefault(package.__name__, package)
    importlib.invalidate_caches()
    # Bytecode is reused if a file has kept its size and its second, as after a quick edit.
    usual, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return [_import(package, path, plugins.folder) for path in paths]
    finally:
        sys.dont_write_bytecode = usual


def _import(package: ModuleType, path: Path, folder: Path) -> ModuleType:
    parts = path.relative_to(folder).with_suffix("").parts
    try:
        return importlib.import_module(".".join([package.__name__, *parts]))
    except SyntaxError as error:
        raise PluginError(f"{error.filename or path}:{error.lineno or 1}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        raise _blamed(error, f"{path}:1") from error


@contextlib.contextmanager
def blaming(function: Callable[..., Any]) -> Iterator[None]:
    """If the function is a plug-in's, an error in the block gets its file and line."""
    try:
        yield
    except Exception as error:
        is_placed = isinstance(error, DLToolkitError) and type(error) is not QueryError
        if is_placed or not is_plugin(function):
            raise
        raise _blamed(error, place(function)) from error


def is_plugin(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith(_PACKAGE)


def place(function: Callable[..., Any]) -> str:
    code = inspect.unwrap(function).__code__
    return f"{code.co_filename}:{code.co_firstlineno}"


def _blamed(error: BaseException, otherwise: str) -> PluginError:
    """The plug-in's innermost line is at fault, even if a library raised the error."""
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_PACKAGE)
    ]
    said = (
        str(error) if isinstance(error, QueryError) else f"{type(error).__name__}: {reason(error)}"
    )
    return PluginError(f"{[otherwise, *places][-1]}: {said}")
