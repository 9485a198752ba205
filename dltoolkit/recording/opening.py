"""Record a program from its start, since it cannot be known beforehand that it has steps."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType

from dltoolkit.recording import hazards
from dltoolkit.recording.backend import Backend
from dltoolkit.recording.lines import LineTracer, OnFrame
from dltoolkit.recording.resident import resident_bytes
from dltoolkit.recording.settings import Settings
from dltoolkit.recording.sources import Place, UserFiles
from dltoolkit.recording.window import Window

MAX_LINES_RUN = 200_000  # Tiny operators would fill gigabytes within the time allowed.
# The observer slows small operators severalfold, so it sees only the first few thousand.
MAX_GRAPH_BYTES = 4 << 20
CHECK_SECONDS = 0.01
MAX_HELD_BYTES = 1 << 30


class Opening:
    """`on_line` is called at each line of the user's code, where a profiler can be switched.

    `on_entry` is called at the start of any function.
    """

    def __init__(
        self, settings: Settings, user_files: UserFiles, on_line: OnFrame, on_entry: OnFrame
    ) -> None:
        self.length_ns = 0
        self.window: Window | None = None
        self.earlier: Window | None = None  # Before it began again, should nothing follow.
        self.cap: str | None = None  # The limit that ended it.
        self.has_lines = False
        self.graph_is_cut = False
        self.is_heavy = False  # Its records take too much memory to be kept in reserve.
        self.wraps_tensors = False  # With a transform of `torch.func`.
        self._graph: Path | None = None  # Its execution trace, in a folder of its own.
        self._settings = settings
        self._tracer = LineTracer(user_files, on_line)
        self._tracer.on_entry = self._check
        self._on_entry = on_entry
        self._is_safe = True  # For the execution trace.
        self._user_files = user_files
        self._checked: dict[int, CodeType] = {}  # By id, as hashing code is slow.
        self._devices: tuple[str, ...] = ()
        self._deadline = self._next_check = 0.0
        self._last_line = 0
        self._ended = False

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    @property
    def has_room(self) -> bool:
        """Whether it is recording, and has most of its time and its memory left."""
        is_young = self.seconds_left > self._settings.max_seconds / 2
        return bool(is_young and self.window and self.window.is_open and not self.window.is_full)

    def start(self) -> None:
        """It may start again, after a loop that was only set-up."""
        self.close()
        if self.window and not self.is_heavy:
            self.earlier = self.earlier or self.window
        self.window, self.cap, self._ended = None, None, False
        self._tracer.start()

    def advance(self, backend: Backend, frame: FrameType) -> None:
        """Begin, or begin again once the program has started a device; end at the cap."""
        if self._ended or not backend.can_switch():
            self.keep_to_caps()
            return
        if (devices := backend.devices(frame)) and (
            not self.window or (backend, devices) != (self.window.backend, self._devices)
        ):
            if not self.window or self.window.backend.can_restart():
                self._begin(backend, devices)
            return
        self.keep_to_caps()
        if self._graph and not self.graph_is_cut and time.monotonic() > self._next_check:
            self._next_check = time.monotonic() + CHECK_SECONDS
            if _size(self._graph) > MAX_GRAPH_BYTES:
                self.end_graph()

    def keep_to_caps(self) -> None:
        """Also between two lines of the user's, where a library can run for minutes."""
        if not self.window or self._ended or not (cap := self._cap_reached(self.window)):
            return
        if self.window.backend.can_switch():
            self.cap = cap
            self.close()
        else:
            self.window.backend.mute()

    def end_graph(self) -> None:
        if self.window and self.window.is_open and self._graph:
            self.graph_is_cut = True
            self.window.backend.end_graph()

    def save_graph(self, path: Path) -> None:
        if self._graph and _size(self._graph):
            shutil.copyfile(self._graph, path)

    def drop_graph(self) -> None:
        if self._graph:
            shutil.rmtree(self._graph.parent, ignore_errors=True)
        self._graph, self.graph_is_cut = None, False

    def close(self, wait: bool = True) -> None:
        self._ended = True
        self.has_lines &= self._tracer.stop()
        if self.window and self.window.is_open:
            self.length_ns = round(
                (self._settings.max_seconds + time.monotonic() - self._deadline) * 1e9
            )
            before = resident_bytes()
            self.window.close(wait)
            self.is_heavy = resident_bytes() - before > MAX_HELD_BYTES

    def places(self, functions_only: bool) -> Iterator[Place]:
        return (
            place
            for place, code in self._tracer.seen.items()
            if not functions_only or code.co_name != "<module>"
        )

    @contextlib.contextmanager
    def catching_up(self, backend: Backend, on_line: OnFrame | None) -> Iterator[None]:
        """Around a step. If a long set-up has used up the opening, it has not seen one."""
        tracer = LineTracer(self._user_files, on_line)
        tracer.on_entry = self._notice
        if backend.marker and (self.cap or not self.window):
            tracer.start()
        try:
            yield
        finally:
            tracer.stop()

    def _begin(self, backend: Backend, devices: tuple[str, ...]) -> None:
        if self.window:
            self.window.close()
        self.has_lines = self._settings.detail == "full" and backend.marker is not None
        self._tracer.name_modules(backend.modules(search=False) if self.has_lines else None)
        self.drop_graph()
        if self.has_lines and self._is_safe:
            self._graph = Path(tempfile.mkdtemp(prefix="dltoolkit-"), "opening.et.json")
        tracer = self._tracer if self.has_lines else None
        self.window = Window(backend, "opening", tracer, self._graph)
        self.window.start()
        self._devices = devices
        self._deadline = time.monotonic() + self._settings.max_seconds
        self._last_line = self._tracer.count + MAX_LINES_RUN

    def _check(self, frame: FrameType) -> None:
        self._on_entry(frame)
        self._notice(frame)

    def _notice(self, frame: FrameType) -> None:
        if id(code := frame.f_code) in self._checked:
            return
        self._checked[id(code)] = code
        self.wraps_tensors |= hazards.wraps(code)
        is_import = code.co_name == "<module>" and not self._user_files[code.co_filename]
        if not is_import and hazards.may_make_one(code):
            self._is_safe = False
            self.end_graph()

    def _cap_reached(self, window: Window) -> str | None:
        if time.monotonic() > self._deadline:
            return f"{self._settings.max_seconds:g} seconds"
        if self._tracer.count > self._last_line:
            return f"{MAX_LINES_RUN:,} lines of Python"
        return "its number of operators" if window.backend.marker and window.is_full else None


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
