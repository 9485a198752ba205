"""What a replay predicts. The fields are the keys of its JSON form."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class PathPart:
    """One cause's time on the critical path of a step."""

    place: str
    cause: str
    label: str
    before_ns: int
    after_ns: int


@dataclass(frozen=True, kw_only=True)
class PredictedStep:
    name: str
    changes: list[str]
    unmatched: list[str] = field(default_factory=list)  # Those that found nothing to change.
    measured_ns: int | None = None
    before_ns: int | None = None  # The measured step less the profiler's overhead.
    predicted_ns: int | None = None
    saving_ns: int | None = None
    error_share: float | None = None  # Of the unchanged replay, as a share of the step.
    steps: int | None = None  # Those that were replayed; 0 in a recording without steps.
    steady_steps: int | None = None
    withheld: str | None = None
    critical_path: list[PathPart] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
