"""What the recorder needs from a framework."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType
from typing import Any, Literal, Protocol

from dltoolkit.recording.lines import Marker, Modules
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import Stack
from dltoolkit.store.clock import Loader
from dltoolkit.store.notes import Memory
from dltoolkit.store.observed import Observed

# `opening` runs from the program's start, and is kept only if no better recording follows.
Purpose = Literal["opening", "timed", "detail", "detail without shapes"]


class Session(Protocol):
    """One run of the framework's profiler. Making it gets the profiler ready."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def is_full(self) -> bool:
        """Whether it holds so many events that it should end with this step."""

    def save(self, path: Path) -> list[str]:
        """Gives warnings about the trace."""

    def has_work(self, path: Path) -> bool:
        """Whether the saved trace holds an operator."""


class Census(Protocol):
    """Follows the program's tensors through the detailed steps."""

    def after_line(self, file: str, line: int, function: str) -> None: ...

    def end_step(self, step: int) -> None: ...

    def finish(self, user_files: UserFiles) -> Memory: ...


class Watcher(Protocol):
    """Looks at the values that the program works with in the detailed steps."""

    def on_entry(self, frame: FrameType) -> None: ...

    def after_line(self, frame: FrameType, line: int) -> None: ...

    def finish(self) -> Observed: ...


class Backend(Protocol):
    name: str
    suffix: str  # Of its trace files.
    marker: Marker | None  # None if lines cannot be marked in its traces.
    compiles_by_running: bool  # The lines of compiled code run once, as Python.

    def devices(self, frame: FrameType | None = None) -> tuple[str, ...]:
        """What can be profiled without starting a device before the program does, host first.

        `frame` is given while the program's start is recorded, and is the user's running one.
        """

    def tuning_steps(self) -> int:
        """Those that the framework needs, besides the warm-up, to reach its pace."""

    def threads(self) -> int:
        """How many its operators use on the CPU."""

    def can_switch(self) -> bool:
        """Whether a profiler may be started or stopped at this point of the program."""

    def mute(self) -> None:
        """Where it may not be stopped, have it record as little as possible."""

    def can_restart(self) -> bool:
        """Whether one may be stopped here, and another started at once."""

    def hide_from_compiler(self, *functions: Callable[..., Any]) -> None:
        """These may interrupt the program anywhere, and must not be taken for a part of it."""

    def session(self, purpose: Purpose, execution_trace: Path | None = None) -> Session: ...

    def end_graph(self) -> None:
        """End the opening's execution trace, if one is being written. The profiler goes on."""

    def step_marker(self, number: int) -> AbstractContextManager[Any]: ...

    def end_step(self, result: object) -> None:
        """Wait for the step's work, if its marker would otherwise not hold it."""

    def is_behind(self) -> bool | None:
        """Whether the device is still at the last step, if that is known. Any thread may ask."""

    def synchronize(self) -> None: ...

    def modules(self, search: bool) -> Modules | None:
        """`search` looks for the models that hold them, which takes a moment."""

    def census(self) -> Census | None: ...

    def watcher(self) -> Watcher | None: ...

    def filled(self, matrix: Any, stride: int) -> float | None:
        """The share of nonzero elements in every so many rows. None for one that is trained."""

    def on_host(self, array: Any) -> tuple[Any, bool]:
        """One of its arrays as NumPy's, and whether it has a gradient. It may raise."""

    def watch_profilers(self, on_start: Callable[[], None]) -> Callable[[], None]:
        """Call `on_start` before the program's own profiler starts. Returns how to undo this."""

    def watch_loaders(self, on_start: Callable[[Loader, Stack], None]) -> Callable[[], None]:
        """Call `on_start` whenever the program begins to go through a loader."""

    def foreign_trace(self) -> Path | None:
        """What that profiler wrote."""

    def after_fork(self) -> None:
        """Stop recording in a child process, which would collect events for ever."""
