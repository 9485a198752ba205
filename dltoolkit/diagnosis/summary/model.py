"""What a report holds. The fields are the keys of its JSON form."""

from dataclasses import dataclass

from dltoolkit.common.places import Source
from dltoolkit.diagnosis.findings import Finding, Outlook, Skipped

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
    step_ns: int
    mean_step_ns: int
    unprofiled_step_ns: int | None  # Timed by `dltoolkit record`, unless it is in doubt.
    breakdown: list[Cost]
    findings: list[Finding]
    replay: Outlook | None  # None if no finding has a fix to replay.
    hotspots: list[Hotspot]
    attribution: Attribution | None
    utilization: Utilization | None
    modelled_share: float | None  # Of the computing: neither communication nor transfers count.
    peak_memory: PeakMemory | None
    warnings: list[str]
    skipped: list[Skipped]
