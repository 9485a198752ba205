"""Notice the ranks that a script starts by itself, and have each of them recorded."""

import functools
import inspect
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any, Protocol

from dltoolkit.recording.patching import after_import, patch, wrap_targets
from dltoolkit.recording.sources import UserFiles

_RANKS = ("RANK", "LOCAL_RANK")
_SPAWN = "torch.multiprocessing.spawn"
_PLAIN_FLAGS = ("-u", "-B", "-O", "-OO", "-s")


class Ranks(Protocol):
    """How a child is recorded."""

    def before_child(self, is_rank: bool) -> None: ...

    def as_target(self, target: Any, place: tuple[int, int] | None) -> Any:
        """Wrap a process's function. Without a rank and a size, it must join a group."""

    def as_command(self, is_module: bool) -> list[str]:
        """Python's arguments, which a script or a module and its own arguments will follow."""


class Children:
    def __init__(self, ranks: Ranks, user_files: UserFiles, is_launcher: bool) -> None:
        self.ranks = 0
        self.others = 0  # Processes that run the user's code, and are not known to be ranks.
        self.running: list[subprocess.Popen[Any]] = []
        self._recorded = ranks
        self._user_files = user_files
        self._is_launcher = is_launcher
        self._size = 1
        self._pid = os.getpid()

    def install(self) -> None:
        wrap_targets(self._wrap_target)
        patch(subprocess.Popen, "__init__", self._wrap_popen(subprocess.Popen.__init__))
        after_import("torch", self._watch_spawn)

    def _watch_spawn(self) -> None:
        start = sys.modules[_SPAWN].start_processes

        @functools.wraps(start)
        def start_processes(*args: Any, **kwargs: Any) -> Any:
            self._size = inspect.signature(start).bind(*args, **kwargs).arguments.get("nprocs", 1)
            return start(*args, **kwargs)

        for module in (_SPAWN, "torch.multiprocessing"):
            patch(sys.modules[module], "start_processes", start_processes)

    def _wrap_target(self, process: BaseProcess, target: Any) -> Any:
        if os.getpid() != self._pid:
            return None
        if getattr(target, "__module__", None) == _SPAWN:
            self.ranks += 1
            self._recorded.before_child(is_rank=True)
            return self._recorded.as_target(target, (vars(process)["_args"][1], self._size))
        code = getattr(target, "__code__", None)
        if code and self._user_files[code.co_filename]:
            self.others += 1
            self._recorded.before_child(is_rank=False)
            return self._recorded.as_target(target, None)
        return None

    def _wrap_popen(self, init: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(init)
        def wrapper(process: Any, args: Any, *more: Any, **options: Any) -> None:
            is_plain = not more and not options.get("shell") and not options.get("executable")
            command = self._recording(args, options.get("env")) if is_plain else None
            init(process, command or args, *more, **options)
            if command:
                self.ranks += 1
                self.running.append(process)

        return wrapper

    def _recording(self, args: Any, environment: Any) -> list[Any] | None:
        """The command that records a rank. Lightning and the launchers start Python like this."""
        if os.getpid() != self._pid or not isinstance(args, list | tuple) or not args[1:]:
            return None
        given = os.environ if environment is None else environment
        is_rank = any(given.get(name) not in (None, os.getenv(name)) for name in _RANKS)
        python, *rest = map(os.fsdecode, args)
        if not (is_rank or self._is_launcher) or shutil.which(python) != sys.executable:
            return None
        flags = []
        while rest and rest[0] in _PLAIN_FLAGS:
            flags.append(rest.pop(0))
        is_module = rest[:1] == ["-m"]
        rest = rest[is_module:]
        if not rest or rest[0].startswith("-") or os.path.basename(rest[0]) == "dltoolkit":
            return None
        return [python, *flags, *self._recorded.as_command(is_module), *rest]
