"""What `dltoolkit record` does: become a fresh Python that runs the script under a recorder.

The process keeps its id, streams and signals, so a launcher cannot tell the difference.
"""

import atexit
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import NoReturn

import msgspec

from dltoolkit.recording import script
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.recorder import Recorder
from dltoolkit.recording.settings import Settings, say
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.step_function import StepFunction
from dltoolkit.recording.steps import StepFinder

# Finds this very package, and leaves `sys.path` as it was.
_PRELUDE = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    "import dltoolkit.{module}; sys.path.pop(); dltoolkit.{module}.main()"
)


@dataclass(frozen=True)
class Request:
    folder: str
    settings: Settings
    is_module: bool = False
    step: str | None = None
    stop: bool = False
    report: bool = True


def launch(request: Request, target: str, arguments: list[str]) -> NoReturn:
    Folder.of_this_process(Path(request.folder)).claim()
    encoded = msgspec.json.encode(request).decode()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os.execv(sys.executable, [*_python("recording.launch"), encoded, target, *arguments])


def main() -> None:
    encoded, target, *arguments = sys.argv[1:]
    _Job(msgspec.json.decode(encoded, type=Request), target).run(arguments)


def _python(module: str) -> list[str]:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    unbuffered = ["-u"] if getattr(sys.__stdout__, "write_through", False) else []
    prelude = _PRELUDE.replace("{module}", module)
    return [sys.executable, *flags, *unbuffered, "-P", "-c", prelude]


class _Job:
    def __init__(self, request: Request, target: str) -> None:
        self._request = request
        self._target = target
        self._pid = os.getpid()
        self._environment = dict(os.environ)
        self._cache: str | None = None
        self._folder = Folder.of_this_process(Path(request.folder))
        user_files = UserFiles(self._own_paths())
        self._recorder = Recorder(self._folder, request.settings, user_files)
        self._finder = StepFinder(
            self._recorder, self._folder, request.settings, request.step, self._after_step
        )
        self._step_function = (
            StepFunction(request.step, user_files, self._finder.as_step) if request.step else None
        )

    def run(self, arguments: list[str]) -> None:
        self._set_capture_environment()
        atexit.register(self._at_exit)  # The first to be registered is the last to run.
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_sigterm)
            os.register_at_fork(after_in_child=self._release_sigterm)
        self._finder.install()
        compiler = self._step_function.compile if self._step_function else None
        try:
            script.run(self._target, arguments, self._request.is_module, compiler)
        except BaseException:
            script.hide_our_frames()
            raise
        finally:
            self._recorder.finish()
            self._release_sigterm()

    def _own_paths(self) -> list[str]:
        """What the user runs is theirs, even if it is installed."""
        if not self._request.is_module:
            return [os.path.join(os.getcwd(), self._target)]
        package = self._target.partition(".")[0]
        return [os.path.join(path, package + end) for path in sys.path for end in (os.sep, ".py")]

    def _set_capture_environment(self) -> None:
        os.environ.setdefault("TORCH_TRACE", str(self._folder.compile_log))
        if self._request.settings.detail == "full":
            os.environ.setdefault("INDUCTOR_PROVENANCE", "1")
            os.environ.setdefault("TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE", "1")
            # A warm cache would replay the source lines of an earlier compile.
            self._cache = tempfile.mkdtemp(prefix="torchinductor_dltoolkit_")
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = self._cache

    def _after_step(self) -> None:
        if self._recorder.is_active:
            return
        self._release_sigterm()
        if self._request.stop and self._recorder.is_complete:
            raise SystemExit(0)

    def _release_sigterm(self) -> None:
        """A Python handler cannot run while the program hangs in a library; the default can."""
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _on_sigterm(self, _signal: int, _frame: FrameType | None) -> None:
        if signal.getsignal(signal.SIGTERM) != self._on_sigterm:
            return  # The script's handler passed it on, and decides what happens next.
        if self._recorder.is_busy:
            self._recorder.when_idle = self._terminate
        else:
            self._terminate()

    def _terminate(self) -> None:
        self._recorder.finish()
        self._summarize()
        self._remove_cache()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    def _at_exit(self) -> None:
        if os.getpid() != self._pid:
            return
        self._remove_cache()
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        self._summarize()
        with contextlib.suppress(OSError, KeyboardInterrupt):
            if self._folder.leave() and self._request.report and self._folder.has_traces():
                self._report()

    def _remove_cache(self) -> None:
        if self._cache:
            shutil.rmtree(self._cache, ignore_errors=True)

    def _summarize(self) -> None:
        if self._step_function and not self._step_function.was_found:
            say(f"No function of yours is called {self._request.step}, which --step names.")
        if not (notes := self._recorder.notes):
            say("Nothing was recorded. The script must run PyTorch or JAX in its main thread.")
        elif self._folder.rank == 0:
            count = len(notes.trace.steps or ())
            name = self._finder.name
            what = f"{count} step{'s' * (count > 1)} ({name})" if count and name else "a trace"
            say(f"Recorded {what}. To see the report: dltoolkit analyze {self._request.folder}")

    def _report(self) -> None:
        """In another process, so that the script's state cannot disturb it, or it the status."""
        command = [*_python("cli"), "analyze", str(self._folder.path)]
        log = os.getenv("TORCH_TRACE", "")
        if log != str(self._folder.compile_log) and any(Path(log).glob("*torch_trace*.log")):
            command += ["--with", log]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, env=self._environment)
