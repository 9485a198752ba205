"""The formats of `detail/clock.json` and `detail/loader.*.json`: how a whole job spent its time.

Both are written again and again while the job runs, and neither grows with its length.
"""

from typing import Literal

import msgspec

from dltoolkit.store.notes import Count, Natural

Part = Literal["start-up", "steps", "validation", "checkpoint", "epoch-start", "other"]
Line = tuple[str, Count, str]  # File, line and function.


class Steps(msgspec.Struct, array_like=True):
    """Steps that followed each other, without what ran between them."""

    first: Natural = 0  # The number of the first.
    count: Natural = 0
    ns: Natural = 0


def joined(series: list[Steps]) -> Steps:
    return Steps(series[0].first, sum(s.count for s in series), sum(s.ns for s in series))


class Stretch(msgspec.Struct):
    """All the time that one line took of one part of the job."""

    part: Part
    line: Line | None
    ns: Natural
    recurs: bool = False  # It is inside a loop that also holds the steps.
    prepares: bool = False  # It is start-up in the loop at that line, or in NumPy and its like.


class Loader(msgspec.Struct, frozen=True):
    """A `DataLoader` that the job went through."""

    made_at: Line | None
    batch_size: Natural | None
    workers: Count
    persistent: bool
    feeds_steps: bool = False


class Workers(msgspec.Struct):
    """What the first worker process of a loader did."""

    loader: Loader
    batches: Natural = 0
    ns: Natural = 0  # Spent on making those batches.
    lines: list[tuple[Line, Natural]] = []  # The costliest first.
    texts: dict[str, dict[int, str]] = {}
    calls: list[tuple[Line, Natural]] = []  # Likewise, by the outermost of the user's lines.


class ClockFile(msgspec.Struct):
    token: str  # As in the notes of the same recording.
    wall_ns: Natural
    is_whole: bool  # It began with the program, and was not ended by `--stop`.
    has_ended: bool  # False while the job runs, and after a kill.
    loop: Line | None  # The line that begins the loop of steps, or calls the library that has it.
    series: list[Steps]  # Those without a profiler. In a long job each stands for many.
    warm_up: Steps
    profiled: Steps
    tail: Steps  # In the loop after those, and not timed well: the host ran ahead, or none ended.
    recording_ns: Natural  # Starting and stopping profilers, and writing their traces.
    stretches: list[Stretch]
    loaders: list[Loader]
    lines: dict[str, dict[int, str]]  # The text of the lines above.
    compiling_ns: Natural = 0  # In XLA's compiler, in any part of the job.
    compiled_at: list[tuple[Line, Natural]] = []  # The calls that compiled longest, with tracing.
