"""What a report holds. The fields are the keys of its JSON form."""

from dataclasses import dataclass

from dltoolkit.common.places import Source
from dltoolkit.diagnosis.findings import Finding, Outlook, Skipped
from dltoolkit.diagnosis.summary.work import Work

SHOWN_OVERHEAD = 0.03
UNEVEN_RATIO = 1.15


@dataclass(frozen=True)
class Cost:
    """One cause's part of the mean step."""

    cause: str
    label: str
    per_step_ns: int
    share: float


@dataclass(frozen=True)
class Hotspot:
    op: str
    source: Source | None
    per_step_ns: int
    fused_lines: str | None = None  # The lines that share a fused kernel's time.


@dataclass(frozen=True)
class Attribution:
    """Shares of the device's time, or of the operators' time where there is no device."""

    op_share: float
    source_share: float
    unlaunched_share: float


@dataclass(frozen=True)
class Utilization:
    """As in the query `utilization`."""

    kernel_share: float
    sm_share: float | None
    flops_share: float | None


@dataclass(frozen=True)
class PeakMemory:
    device: str
    rank: int | None
    bytes: int
    basis: str  # As in the query `memory_peaks`, or `census` if the older tensors are added.


@dataclass(frozen=True)
class Holder:
    """A part of the peak, which has a label or else a line."""

    label: str
    source: Source | None
    bytes: int
    share: float


@dataclass(frozen=True)
class Snapshot:
    """The fullest device of a memory snapshot. The last six fields are as in `memory_snapshots`."""

    device: str
    rank: int | None
    devices: int
    has_history: bool
    steps: int
    peak_bytes: int | None  # None without a history.
    roles: list[Holder]
    lines: list[Holder]
    savings: list[Holder]  # As in the query `memory_savings`.
    earlier_bytes: int
    allocated_bytes: int
    reserved_bytes: int
    cached_bytes: int
    stranded_bytes: int
    largest_free_bytes: int


@dataclass(frozen=True)
class JobPart:
    part: str
    ns: int
    share: float
    source: Source | None  # The line that took most of it.


@dataclass(frozen=True)
class StepRange:
    """Steps that followed each other without a profiler, and their mean length."""

    first: int
    count: int
    step_ns: int


@dataclass(frozen=True)
class Slowdown:
    """The mean step in the first third of a job, and in its last."""

    first_ns: int
    last_ns: int


@dataclass(frozen=True)
class Job:
    wall_ns: int
    parts: list[JobPart]  # They add up to `wall_ns`.
    steps: int  # 0 if none were found, or if they are the uncounted turns of a `while_loop`.
    recording_ns: int  # What the recorder itself took. It is within the part `other`.
    has_ended: bool  # False while the job runs, and after a kill.
    series: list[StepRange]
    slowdown: Slowdown | None


@dataclass(frozen=True)
class Summary:
    run_id: str
    name: str
    device: str | None
    device_kind: str  # What to call it in a sentence, such as `GPU`.
    basis: str  # Whose time is judged: `device`, `host`, or `missing` device records.
    recorded: bool  # By `dltoolkit record`.
    recordable: bool  # Whether that can run such a program.
    framework: str | None
    ranks: int  # Those that were analyzed.
    world_size: int | None  # Those of the job.
    steps: int  # Of one rank, warm-up included; 0 if none were found.
    step_origin: str | None
    verdict: str
    step_ns: int  # The pace: without a profiler if the job was clocked, else the median step.
    between_steps_ns: int | None  # The part of it that ran between steps; None unless clocked.
    mean_step_ns: int  # Of the profiled steps, which `breakdown` adds up to.
    unprofiled_step_ns: int | None  # Timed by `dltoolkit record`, unless it is in doubt.
    job: Job | None  # None unless the whole run was clocked.
    breakdown: list[Cost]
    busy_time: list[Work]  # What the computing is made of.
    findings: list[Finding]
    replay: Outlook | None  # None if no finding has a fix to replay.
    hotspots: list[Hotspot]
    attribution: Attribution | None
    utilization: Utilization | None
    modelled_share: float | None  # Of the computing: neither communication nor transfers count.
    peak_memory: PeakMemory | None
    warnings: list[str]
    skipped: list[Skipped]
    not_checked: str | None  # Of those, what is most worth recording next.
    snapshot: Snapshot | None = None  # For one that came alone, `basis` is `memory`.
