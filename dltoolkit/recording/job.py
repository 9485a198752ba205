"""Everything that `dltoolkit record` does in one process: the script's own, or a rank's."""

import functools
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

import msgspec

from dltoolkit.recording.children import Children
from dltoolkit.recording.clock.workers import read_workers
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.patching import after_import, patch, python_running
from dltoolkit.recording.recorder import Recorder
from dltoolkit.recording.settings import Settings, say
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.steps.hooks import Hooks
from dltoolkit.recording.syntax import Loop
from dltoolkit.recording.trial import outline
from dltoolkit.recording.trial.formats import Outline
from dltoolkit.store.clock import Line
from dltoolkit.store.notes import write

if TYPE_CHECKING:
    from dltoolkit.recording.pytorch.out_of_memory import OutOfMemoryWatch

SLOWER_RATIO = 1.25
PATIENCE = 6  # `--stop` waits this many times `max_seconds` for a later training or an empty queue.


@dataclass(frozen=True)
class Request:
    folder: str
    settings: Settings
    is_module: bool = False
    step: str | None = None
    stop: bool = False
    report: bool = True
    is_child: bool = False  # The process that started it has claimed the folder, and will report.
    outline: str | None = None  # A file in which to say which loop was recorded, for `tune`.
    linger_seconds: float = 0  # Before `stop`, so that an epoch may end or a later loop begin.


class Job:
    def __init__(
        self, request: Request, folder: Folder, own: tuple[str, ...], is_launcher: bool = False
    ) -> None:
        user_files = UserFiles(own)
        self.folder = folder
        self.recorder = Recorder(folder, request.settings, user_files, is_whole=True)
        self.hooks = Hooks(self.recorder, folder, request.settings, user_files, request.step)
        self.children = Children(self, user_files, is_launcher)
        self.before_terminating: Callable[[], None] = lambda: None
        self._request = replace(request, folder=str(folder.path))
        self._own = own
        self._is_launcher = is_launcher
        self._completed: float | None = None
        self._loop: Loop | None = None  # That of the saved steps.
        self._later: Line | None = None  # Where the script may train after that loop.
        self._by_updates = False
        self._user_files = user_files
        self._out_of_memory: OutOfMemoryWatch | None = None

    def begin(self) -> None:
        handler = signal.getsignal(signal.SIGTERM)
        if handler is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_sigterm)
            os.register_at_fork(after_in_child=self._release_sigterm)
        self.recorder.after_step = self._after_step
        self.children.install()
        if not self._is_launcher:
            self.hooks.install()
            after_import("torch", lambda: _after_joining(self._state_rank))
            after_import("torch", self._watch_memory)

    def end(self) -> None:
        if self.children.others and not self._is_rank and self.folder.has_ranks():
            self.recorder.retire()
        self.recorder.finish()
        self._write_outline(has_ended=self.recorder.clock.is_whole)
        if self._out_of_memory:
            self._out_of_memory.save(sys.exception(), self.folder.snapshot, self._user_files)
        self._release_sigterm()

    def summarize(self) -> None:
        notes, named = self.recorder.saver.notes, self.hooks.named
        is_parent = not notes and (self.children.ranks or self.children.others)
        if is_parent and self.folder.has_traces():
            return
        if named and not named.was_found and not is_parent:
            say(f"No function is called {named.name}, which --step names.")
        if not notes:
            whose = f" of rank {self.folder.rank}" if self._is_rank else ""
            say(f"Nothing was recorded{whose}: {self._why()}")
        elif self.folder.rank == 0:
            count, name = len(notes.trace.steps or ()), self.hooks.name
            what = f"{count} step{'s' * (count > 1)} ({name})" if count and name else "a trace"
            say(f"Recorded {what}. To see the report: dltoolkit analyze {self._request.folder}")

    def before_child(self, is_rank: bool) -> None:
        """A fork would inherit a running profiler, and could then start none of its own."""
        window = self.recorder.opening.window
        if is_rank:
            self.recorder.retire()
        elif window and window.is_open and self.recorder.is_owner:
            with self.recorder.working():
                self.recorder.opening.start()

    def as_target(self, target: Any, place: tuple[int, int] | None) -> Any:
        request = replace(self._request, is_child=True)
        return functools.partial(_run_child, request, self._own, place, target)

    def as_command(self, is_module: bool) -> list[str]:
        request = replace(self._request, is_child=True, is_module=is_module)
        return [*python_running("recording.launch"), msgspec.json.encode(request).decode()]

    @property
    def _is_rank(self) -> bool:
        return self.folder.world_size > 1

    def _why(self) -> str:
        if self.recorder.has_failed:
            return "recording failed, as said above."
        if self.children.ranks:
            return "the ranks that the script started ended before they had saved anything."
        if self.children.others:
            return (
                "the script left its work to other processes. Those are recorded only if they "
                "come from torch.multiprocessing.spawn or call init_process_group."
            )
        if not {"torch", "jax"} & sys.modules.keys():
            return "the script imported neither PyTorch nor JAX."
        return "no operator of PyTorch or JAX ran in the script's main thread."

    def _watch_memory(self) -> None:
        from dltoolkit.recording.pytorch.out_of_memory import OutOfMemoryWatch

        self._out_of_memory = OutOfMemoryWatch()

    def _state_rank(self, rank: int, size: int) -> None:
        if size > 1 and (rank, size) != (self.folder.rank, self.folder.world_size):
            with self.recorder.working():
                self.recorder.saver.discard()  # A loop from before was set-up.
                self.folder.rank, self.folder.world_size = rank, size

    def _after_step(self) -> None:
        notes, ledger = self.recorder.saver.notes, self.recorder.clock.ledger
        if ledger.loop and (not notes or notes.clock == ledger.token):
            self._loop, self._by_updates = ledger.loop, self.hooks.are_updates_steps
        if self.recorder.is_active:
            self._completed = None
            return
        self._release_sigterm()
        if not self._completed:
            self._completed = time.monotonic()
            with self.recorder.working():
                self._later = self.hooks.later_training() if self._request.stop else None
            self._write_outline(has_ended=False)
        waited = time.monotonic() - self._completed
        if self._request.stop and self.recorder.is_complete and not self._is_worth_waiting(waited):
            self.recorder.clock.is_whole = False
            if notes and self._later:
                notes.warnings.append(
                    "--stop ended the script in a loop that does not train, and before "
                    f"{os.path.basename(self._later[0])}:{self._later[1]}, which may. To record "
                    "that, leave out --stop, or name its step with --step."
                )
            raise SystemExit(0)

    def _write_outline(self, has_ended: bool) -> None:
        notes = self.recorder.saver.notes
        if self._request.outline and notes and not self.folder.rank:
            files = outline.files_of(self._user_files)
            content = Outline(
                # A spawned rank does not run the `__main__.py` of a package.
                getattr(sys.modules["__main__"], "__file__", None) or files[0],
                files,
                [] if self._by_updates else outline.loops_of(self._loop),
                self._by_updates,
                self.folder.world_size,
                self.recorder.steps,
                has_ended,
                bool(self._loop and notes.framework == "pytorch" and not notes.execution_trace),
                notes.scan is not None,
            )
            write(content, Path(self._request.outline))

    def _is_worth_waiting(self, waited: float) -> bool:
        """Ranks must all stop at the same step, so they cannot wait."""
        is_patient = waited < PATIENCE * self._request.settings.max_seconds
        is_early = is_patient and bool(self._later or self._queue_hides_pace())
        return not self._is_rank and (waited < self._request.linger_seconds or is_early)

    def _queue_hides_pace(self) -> bool:
        if self.recorder.was_retimed:
            return False
        recent = self.recorder.clock.ledger.series.entries[-16:]
        step_ns = sum(s.ns for s in recent) / max(sum(s.count for s in recent), 1)
        return any(
            w.ns > SLOWER_RATIO * step_ns * w.batches * w.loader.workers
            for w in read_workers(self.folder.loaders())
        )

    def _release_sigterm(self) -> None:
        """A Python handler cannot run while the program hangs in a library; the default can."""
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _on_sigterm(self, _signal: int, _frame: FrameType | None) -> None:
        if signal.getsignal(signal.SIGTERM) != self._on_sigterm:
            return  # The script's handler passed it on, and decides what happens next.
        if self.recorder.is_busy:
            self.recorder.when_idle = self._terminate
        else:
            self._terminate()

    def _terminate(self) -> None:
        self.recorder.finish()
        self.summarize()
        self.before_terminating()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _after_joining(on_rank: Any) -> None:
    """Call it with the rank and the size, once this process has joined PyTorch's default group."""
    distributed = sys.modules["torch"].distributed
    if not distributed.is_available():
        return
    join = distributed.init_process_group

    @functools.wraps(join)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        result = join(*args, **kwargs)
        if distributed.is_initialized():
            on_rank(distributed.get_rank(), distributed.get_world_size())
        return result

    patch(distributed, "init_process_group", init_process_group)


def _run_child(
    request: Request,
    own: tuple[str, ...],
    place: tuple[int, int] | None,
    target: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    jobs: list[Job] = []

    def begin(rank: int, size: int) -> None:
        try:
            if not jobs:
                jobs.append(Job(request, Folder.at(request.folder, rank, size), own))
                jobs[0].begin()
        except Exception as error:
            say(f"Rank {rank} goes on without being recorded: {error}.")

    if place:
        begin(*place)
    else:
        after_import("torch", lambda: _after_joining(begin))
    try:
        return target(*args, **kwargs)
    finally:
        for job in jobs:
            job.end()
            job.summarize()
