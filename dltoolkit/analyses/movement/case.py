"""What every search for avoidable work gives."""

from dataclasses import dataclass
from typing import NamedTuple

from dltoolkit.common.places import Source


class Call(NamedTuple):
    event_id: int
    step: int | None
    time_ns: int
    remains: float
    avoided_bytes: float | None


@dataclass(frozen=True)
class Case:
    trace_id: str
    rank: int | None
    kind: str
    source: Source | None
    subject: str
    operators: list[str]
    calls: list[Call]
