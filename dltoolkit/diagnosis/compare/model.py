"""What a comparison holds. The fields are the keys of its JSON form."""

from dataclasses import dataclass
from typing import Literal

from dltoolkit.common.places import Source

Outcome = Literal["faster", "slower", "unchanged", "incomparable"]
Status = Literal["gone", "new", "remains"]
UNATTRIBUTED = "(unattributed)"


@dataclass(frozen=True)
class Side:
    name: str
    device: str | None
    ranks: int
    steps_ns: list[int]  # The steady steps, or the whole recording; the mean over the ranks.
    step_ns: int  # The median.
    mean_step_ns: int
    unprofiled_step_ns: int | None
    peak_bytes: int | None  # Of the fullest device, or of the host if there is none.
    pace_ns: int  # What is compared: the pace without a profiler if both have one, else the mean.
    samples_ns: list[int]  # The step times that show its noise.
    between_ns: int  # The mean time from a step's end to the next's start, which `pace_ns` lacks.
    is_snapshot: bool = False  # It has memory alone, and its times are 0.


@dataclass(frozen=True)
class Change:
    """One part of the mean step."""

    name: str
    before_ns: int
    after_ns: int
    change_ns: int


@dataclass(frozen=True)
class CauseChange(Change):
    cause: str  # As in the report's breakdown. `name` is its label.


@dataclass(frozen=True)
class LineChange(Change):
    code: str | None  # Where a recording saved it.


@dataclass(frozen=True)
class MemoryChange:
    """What one place in the code holds at the peak."""

    name: str
    before_bytes: int
    after_bytes: int


@dataclass(frozen=True)
class FindingChange:
    status: Status
    rule: str
    title: str
    source: Source | None
    before_ns: int | None  # The saving that was predicted.
    after_ns: int | None
    actual_ns: int | None  # What was gained, if it went or halved and that can be told apart.


@dataclass(frozen=True)
class Difference:
    before: Side
    after: Side
    verdict: str
    outcome: Outcome
    change_ns: int | None  # Of `pace_ns`; negative if it got faster. None if `incomparable`.
    change_share: float | None  # As a share of the pace before.
    noise_ns: int | None  # Half the 95% interval of `change_ns`; None without several steps.
    beyond_noise: bool | None
    causes: list[CauseChange]
    modules: list[Change]
    lines: list[LineChange]
    operators: list[Change]
    memory: list[MemoryChange]
    findings: list[FindingChange]
    warnings: list[str]
    shortfall: str | None = None  # How the second run has less than the first, as after a crash.
