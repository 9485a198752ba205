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
class BatchMemory:
    """What lies behind the peak at another batch size. Where it is `withheld`, nothing does."""

    factor: float
    withheld: str | None = None
    device: str | None = None  # The fullest one.
    gpu: str | None = None  # The model that was asked about, if another.
    before_bytes: int | None = None
    growing_bytes: int | None = None  # The part of the new peak that grows with the batch.
    capacity_bytes: int | None = None
    room_bytes: int | None = None  # The part of that which tensors can fill.
    largest_factor: float | None = None  # The largest that fits; 0 if none does.
    size: int | None = None  # The recorded batch, if it is the tensors' leading dimension.
    largest_size: int | None = None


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
    peak_bytes: int | None = None  # These three with `scale_batch`.
    fits: bool | None = None  # None if the capacity is unknown.
    batch: BatchMemory | None = None
    critical_path: list[PathPart] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
