"""Run a script or a module as `python` itself would."""

import builtins
import os
import runpy
import sys
import types
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path

from dltoolkit.recording.stacks import HOME

Compiler = Callable[[bytes, str, str], types.CodeType]  # From source, file and module name.


def run(target: str, arguments: list[str], is_module: bool, compiler: Compiler | None) -> None:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    sys.argv[:] = ["-m" if is_module else target, *arguments]
    if not os.getenv("PYTHONSAFEPATH"):
        sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(target)))
    if is_module:
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]  # What `-m` calls.
        return
    file = os.path.join(os.getcwd(), target)
    vars(main).update(__file__=file, __loader__=SourceFileLoader("__main__", file))
    if sys.version_info < (3, 15):
        vars(main).update(__cached__=None)
    source = Path(file).read_bytes()
    if compiler:
        code = compiler(source, file, Path(file).stem)
    else:
        code = compile(source, file, "exec", dont_inherit=True)
    exec(code, vars(main))


def hide_our_frames() -> None:
    """Have the traceback of an uncaught exception read as it would without recording."""
    hook = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: types.TracebackType | None
    ) -> None:
        entries = []
        while traceback:
            entries.append(traceback)
            traceback = traceback.tb_next
        files = [entry.tb_frame.f_code.co_filename for entry in entries]
        first = next((n for n, file in enumerate(files) if file.startswith(HOME)), 0)
        for entry, file in reversed(list(zip(entries, files, strict=True))[first:]):
            if not file.startswith(HOME):
                entry.tb_next, traceback = traceback, entry
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = excepthook
