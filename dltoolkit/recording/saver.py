"""Write a recording's trace and notes, from the best that there is when it ends."""

import contextlib
import linecache
import os
import shutil
from collections.abc import Callable, Iterator

from dltoolkit.common.errors import DLToolkitError
from dltoolkit.models.hardware.calibration import calibrate
from dltoolkit.recording import hazards, sources
from dltoolkit.recording.account.spelling import functions
from dltoolkit.recording.backend import Backend
from dltoolkit.recording.clock.clock import Clock
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.opening import Opening
from dltoolkit.recording.settings import Settings
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.window import Window
from dltoolkit.store.account import Account
from dltoolkit.store.notes import VERSION, File, Notes, Sampled, Scan, digest, write

AFTERMATH_RATIO = 10  # A loop only looked at a scan's results if that ran this many times as long.
SET_UP_RATIO = 2  # A loop was only set-up if what followed it ran this many times as long.


class Saver:
    """Without timed steps it takes the trace of the program's own profiler, or else the opening."""

    def __init__(
        self,
        folder: Folder,
        settings: Settings,
        user_files: UserFiles,
        opening: Opening,
        clock: Clock,
    ) -> None:
        self.notes: Notes | None = None
        self.scan: Scan | None = None  # The longest compiled loop that the opening saw.
        self.scan_window: Window | None = None  # The opening may have begun again since.
        self.left_loop_ns = 0  # The length of a loop after which the opening began again.
        self.untrained_ns: Callable[[], int] = lambda: 0  # Of the followed loop, unless it trains.
        self.failure: str | None = None  # The kind of exception that ended the program.
        self._trains_elsewhere = False
        self._folder = folder
        self._settings = settings
        self._user_files = user_files
        self._opening = opening
        self._clock = clock
        clock.may_save = lambda: bool(self.notes)

    def save_timed(self, window: Window, sampled: list[Sampled], earlier: Notes | None) -> None:
        """Make this window the recording's trace. `earlier` notes are of the same loop."""
        if not earlier:
            self.discard()
        trace = window.save(self._folder.timed(window.backend.suffix), self._folder.path)
        notes = earlier or self._begin_notes(window.backend, trace)
        notes.trace, notes.sampled, notes.clock = trace, sampled, self._clock.commit()
        sources.quote(((sample.file, sample.line) for sample in sampled), notes.lines)
        if window.backend.compiles_by_running:
            sources.quote(self._compiled_lines(trace), notes.lines)
        notes.warnings += [text for text in window.warnings if text not in notes.warnings]
        self.left_loop_ns = 0
        self.write()

    def note_other_thread(self) -> None:
        """Say that an optimizer has stepped there."""
        self._trains_elsewhere = True

    def write(self) -> None:
        if self.notes:
            is_followed = self.notes.trace.steps and self.notes.clock == self._clock.ledger.token
            if is_followed or self.notes.scan:
                set_up, called = (self._opening.places(only) for only in (False, True))
                account = self._clock.account.close(self.notes.lines, set_up, called)
                # No Python runs in a compiled loop, so any samples are of the set-up.
                self.notes.account = account if is_followed else Account(settings=account.settings)
            for file in self._user_files.seen():
                if file.isprintable() and (lines := linecache.getlines(file)):
                    self.notes.digests[file] = digest("".join(lines))
            write(self.notes, self._folder.notes)
            self._clock.save()

    def discard(self) -> None:
        """Remove what was saved of a loop that has turned out not to be the main one."""
        if notes := self.notes:
            self.notes = None
            files = [file for file in (notes.trace, notes.detail, notes.execution_trace) if file]
            for path in (self._folder.path / file.path for file in files):
                path.unlink(missing_ok=True)
            for path in (self._folder.notes, self._folder.clock):
                path.unlink(missing_ok=True)

    def finish(self, backends: list[Backend], steps: int, gave_way: bool) -> None:
        """`steps` have ended in all. `gave_way` says that the program started its own profiler."""
        if self.scan and self.scan.profiled_ns is not None:  # It was too long to profile it all.
            self._opening.window = self.scan_window
        elif self.scan_window is not self._opening.window:
            self.scan = None
        scan_ns = (self.scan and self.scan.ns) or 0
        was_set_up = 0 < SET_UP_RATIO * self.left_loop_ns < max(self._opening.length_ns, scan_ns)
        if was_set_up or 0 < AFTERMATH_RATIO * self.untrained_ns() < scan_ns:
            self._keep_opening(0, gave_way)
        elif not self.notes and not self._adopt_foreign_trace(backends):
            self._keep_opening(steps, gave_way)
        elif self.notes and self.notes.trace.steps and not self.notes.detail:
            self._take_lines_from_opening(self.notes)
        sources.mask_log(self._folder.compile_log)
        if self.notes:
            self.notes.failure = self.failure
            logged = sources.logged_places(self._folder.compile_log)
            sources.quote((p for p in logged if self._user_files[p[0]]), self.notes.lines)
            self.write()
            if self._settings.detail == "full" and self._folder.rank == 0:
                self._calibrate(self.notes, backends)

    def _compiled_lines(self, trace: File) -> Iterator[sources.Place]:
        """Those of the functions that the trace names. They may have run after the opening."""
        content = (self._folder.path / trace.path).read_bytes()
        for file in self._user_files.seen():
            for name, lines in functions(file) if os.fsencode(file) in content else ():
                if name.encode() in content:
                    yield from ((file, line) for line in lines)

    def _calibrate(self, notes: Notes, backends: list[Backend]) -> None:
        """Comes last, when nothing is being timed and the recording is safe."""
        threads = max(b.threads() for b in backends if b.name == notes.framework)
        with contextlib.suppress(DLToolkitError):
            notes.cpu = calibrate(threads)
            self.write()

    def _begin_notes(self, backend: Backend, trace: File) -> Notes:
        self.notes = Notes(VERSION, trace, backend.name, slurm_job_id=os.getenv("SLURM_JOB_ID"))
        if self._folder.world_size > 1:
            self.notes.rank, self.notes.world_size = self._folder.rank, self._folder.world_size
        if backend.compiles_by_running:
            sources.quote(self._opening.places(functions_only=True), self.notes.lines)
        return self.notes

    def _keep_opening(self, steps: int, gave_way: bool) -> None:
        earlier = None if self.notes else self._opening.earlier
        for window in filter(None, (self._opening.window, earlier)):
            scratch = self._folder.detail(f".opening{window.backend.suffix}")
            trace = window.save(scratch, self._folder.path)
            if window.has_work or gave_way:
                break
            scratch.unlink()
        else:
            return
        if window is earlier:
            self.left_loop_ns = 0
            self._opening.drop_graph()
        self.discard()
        trace.path = scratch.replace(self._folder.timed(window.backend.suffix)).name
        notes = self._begin_notes(window.backend, trace)
        notes.clock, notes.warnings = self._clock.forget_loop(), list(window.warnings)
        sources.quote(self._opening.places(functions_only=False), notes.lines)
        self._opening.save_graph(self._folder.timed(".et.json"))
        if gave_way:
            notes.warnings.append(
                "This is only what ran before the script started its own profiler, which wrote no "
                "trace. Remove that profiler, or have it export one."
            )
        elif self.scan and (steps < 2 or self.scan.profiled_ns is not None):
            notes.scan = self.scan
        else:
            notes.warnings.append(self._why_no_steps(steps))

    def _why_no_steps(self, steps: int) -> str:
        if steps > 1:
            cause = f"The recording ended after {steps} steps, before the warm-up was over"
            advice = "Run more steps, or lower --warmup."
        elif self._trains_elsewhere:
            cause = "The training runs in another thread, and only the main one is followed"
            advice = "Call the training's function directly, and record again."
        elif self.failure:
            cause, advice = "No steps were found before the script was cut short", ""
        else:
            cause, advice = "No steps were found", "If there is a loop, name its step with --step."
        start = "the end of a short loop" if self.left_loop_ns else "its start"
        end = f"up to the cap of {self._opening.cap}" if self._opening.cap else "to its end"
        slower = " and the cost of marking lines" if self._opening.has_lines else ""
        if self._opening.graph_is_cut:
            advice = f"Savings that rest on dataflow count only its first operators. {advice}"
        return (
            f"{cause}, so the program was recorded from {start} {'' if steps > 1 else end}".rstrip()
            + f". The times include set-up{slower}. {advice}".rstrip()
        )

    def _take_lines_from_opening(self, notes: Notes) -> None:
        window = self._opening.window
        if window and window.steps and self._opening.has_lines:
            notes.detail = window.save(
                self._folder.detail(window.backend.suffix), self._folder.path
            )
            sources.quote(self._opening.places(functions_only=False), notes.lines)
        elif hazards.VAST in notes.warnings:
            return
        elif self._settings.detail == "full" and notes.framework == "pytorch":
            notes.warnings.append(
                "The recording ended before its detailed steps, so it has no source lines. "
                "Run more steps, or lower --steps."
            )

    def _adopt_foreign_trace(self, backends: list[Backend]) -> bool:
        for backend in backends:
            if (trace := backend.foreign_trace()) and trace.is_file():
                if trace.parent != self._folder.path:
                    suffix = backend.suffix + (".gz" if trace.suffix == ".gz" else "")
                    trace = shutil.copyfile(trace, self._folder.timed(suffix))
                notes = self._begin_notes(backend, File.of(trace, self._folder.path))
                notes.warnings.append("This trace comes from the script's own profiler.")
                return True
        return False
