"""Record a program from its start, since it cannot be known beforehand that it has steps."""

import time
from collections.abc import Callable, Iterator

from dltoolkit.recording.backend import Backend
from dltoolkit.recording.lines import LineTracer
from dltoolkit.recording.settings import Settings
from dltoolkit.recording.sources import Place, UserFiles
from dltoolkit.recording.window import Window

MAX_LINES_RUN = 200_000  # Tiny operators would fill gigabytes within the time allowed.


class Opening:
    """`on_line` is called at each line of the user's code, where a profiler can be switched."""

    def __init__(self, settings: Settings, user_files: UserFiles, on_line: Callable[[], None]):
        self.window: Window | None = None
        self.cap: str | None = None  # The limit that ended it.
        self.has_lines = False
        self._settings = settings
        self._tracer = LineTracer(user_files, on_line)
        self._devices: tuple[str, ...] = ()
        self._deadline = 0.0
        self._last_line = 0
        self._ended = False

    def start(self) -> None:
        self._tracer.start()

    def advance(self, backend: Backend) -> None:
        """Begin, or begin again once the program has started a device; end at the cap."""
        if self._ended or not backend.can_switch():
            return
        if (devices := backend.devices()) and (
            not self.window or (backend, devices) != (self.window.backend, self._devices)
        ):
            if not self.window or self.window.backend.can_restart():
                self._begin(backend, devices)
        elif self.window and time.monotonic() > self._deadline:
            self._reach(f"{self._settings.max_seconds:g} seconds")
        elif self.window and self._tracer.count > self._last_line:
            self._reach(f"{MAX_LINES_RUN:,} lines of Python")

    def close(self) -> None:
        self._ended = True
        self.has_lines &= self._tracer.stop()
        if self.window:
            self.window.close()

    def places(self, functions_only: bool) -> Iterator[Place]:
        return (
            place
            for place, code in self._tracer.seen.items()
            if not functions_only or code.co_name != "<module>"
        )

    def _begin(self, backend: Backend, devices: tuple[str, ...]) -> None:
        if self.window:
            self.window.close()
        self.has_lines = self._settings.detail == "full" and backend.marker is not None
        self._tracer.name_modules(backend.modules(search=False) if self.has_lines else None)
        self.window = Window(backend, "opening", self._tracer if self.has_lines else None)
        self.window.start()
        self._devices = devices
        self._deadline = time.monotonic() + self._settings.max_seconds
        self._last_line = self._tracer.count + MAX_LINES_RUN

    def _reach(self, cap: str) -> None:
        self.cap = cap
        self.close()
