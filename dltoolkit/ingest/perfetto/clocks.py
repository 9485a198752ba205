"""Clock snapshots, and the offsets that bring every clock to the trace's own."""

import bisect
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from dltoolkit.db.arrays import Ints

REALTIME, BOOTTIME = 1, 6
SEQUENCE_CLOCKS = range(64, 128)
EARLIEST = -(1 << 63)

Offsets = list[tuple[int, int]]  # From which reading on, what to add. In order.


@dataclass
class SequenceClock:
    """A clock of one sequence, tied by its last snapshot to the shared clock `shared_id`."""

    shared_id: int
    offset_ns: int
    unit_ns: int
    incremental: bool
    reading: int

    def convert(self, readings: Ints) -> Ints:
        """Readings in file order as nanoseconds of the shared clock."""
        if self.incremental:
            readings = readings.cumsum() + self.reading
            self.reading = int(readings[-1])
        return readings * self.unit_ns + self.offset_ns


class Clocks:
    def __init__(self) -> None:
        self.primary = BOOTTIME
        self.units_ns: dict[int, int] = {}  # Of shared clocks that do not count nanoseconds.
        self._snapshots: list[dict[int, int]] = []

    def add(self, snapshot: Any) -> dict[int, SequenceClock]:
        """Keep the shared clocks' readings, and return the clocks of the snapshot's sequence."""
        self.primary = snapshot.primary_trace_clock or self.primary
        clocks = [c for c in snapshot.clocks if not (max(c.timestamp, 1) * _unit_ns(c)) >> 63]
        shared = {c.clock_id: c for c in clocks if c.clock_id not in SEQUENCE_CLOCKS}
        readings = {number: c.timestamp * _unit_ns(c) for number, c in shared.items()}
        self.units_ns |= {number: _unit_ns(c) for number, c in shared.items()}
        if len(readings) > 1:
            self._snapshots.append(readings)
        tie = self.primary if self.primary in readings else next(iter(readings), None)
        return {
            c.clock_id: SequenceClock(
                shared_id=c.clock_id if tie is None else tie,
                offset_ns=0 if tie is None else readings[tie] - c.timestamp * _unit_ns(c),
                unit_ns=_unit_ns(c),
                incremental=c.is_incremental,
                reading=c.timestamp,
            )
            for c in clocks
            if c.clock_id in SEQUENCE_CLOCKS
        }

    def offsets(self) -> dict[int, Offsets]:
        """For each clock that snapshots connect to the primary one, by the shortest way."""
        known: dict[int, Offsets] = {self.primary: [(EARLIEST, 0)]}
        while True:
            found: dict[int, dict[int, int]] = defaultdict(dict)
            for readings in self._snapshots:
                if (via := next((clock for clock in known if clock in readings), None)) is None:
                    continue
                step = bisect.bisect_right(known[via], (readings[via], -EARLIEST)) - 1
                primary_ns = readings[via] + known[via][step][1]
                for clock in readings.keys() - known.keys():
                    found[clock][readings[clock]] = primary_ns - readings[clock]
            if not found:
                return known
            for clock, by_reading in found.items():
                first, *later = sorted(by_reading.items())
                known[clock] = [(EARLIEST, first[1]), *later]


def _unit_ns(clock: Any) -> int:
    return int(clock.unit_multiplier_ns or 1)
