"""What a caller can add to an exported timeline."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mark:
    """A stretch of the "Findings" track. Its start is on the clock of the trace `trace_id`."""

    rank: int | None
    trace_id: str
    start_ns: int
    dur_ns: int
    name: str
    args: dict[str, str]
