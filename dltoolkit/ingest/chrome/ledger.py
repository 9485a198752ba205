"""Count what was repaired or lost, and put it into words."""

import enum
from collections import Counter
from collections.abc import Iterator


class Repair(enum.Enum):
    QUOTES = "strings with unescaped quotes"
    BACKSLASHES = "strings with unescaped backslashes, read literally"
    CONTROL = "strings with raw control characters"
    ENCODING = "runs of bytes that are not UTF-8, replaced with U+FFFD"
    NOT_A_NUMBER = "values that are blank or a bare N/A, inf or nan, read as null"
    COMMA = "stray or missing commas"


class Ledger:
    """Offsets count bytes of the decompressed text."""

    def __init__(self) -> None:
        self.vain_searches = 0  # For a repair, that used up all their attempts.
        self._repairs: Counter[Repair] = Counter()
        self._first: dict[Repair, int] = {}
        self._lost: list[int] = []
        self._lost_bytes = 0
        self._lost_keys: list[tuple[int, str]] = []
        self._cut: str | None = None
        self._second_writer: int | None = None
        self._not_objects = 0
        self._repeated_keys = 0

    @property
    def faults(self) -> int:
        return self._repairs.total() + len(self._lost)

    def has(self, repair: Repair) -> bool:
        return repair in self._repairs

    def repaired(self, repair: Repair, offset: int, count: int = 1) -> None:
        self._repairs[repair] += count
        self._first[repair] = min(offset, self._first.get(repair, offset))

    def lost(self, offset: int, size: int) -> None:
        self._lost.append(offset)
        self._lost_bytes += size

    def lost_key(self, offset: int, key: str) -> None:
        self._lost_keys.append((offset, key))

    @property
    def is_cut_off(self) -> bool:
        return self._cut is not None

    def cut_off(self, offset: int, consequence: str) -> None:
        self._cut = (
            f"The file is cut off at byte {offset:,}, as when a job is killed while it writes. "
            + consequence
        )

    def second_writer(self, offset: int) -> None:
        if self._second_writer is None:
            self._second_writer = offset

    def misshapen(self, not_objects: int, repeated_keys: int) -> None:
        self._not_objects += not_objects
        self._repeated_keys += repeated_keys

    def messages(self) -> Iterator[str]:
        if self._second_writer is not None:
            yield (
                f"A second trace starts or goes on at byte {self._second_writer:,}: several "
                "processes probably wrote to this path. Their events are mixed here, so no total "
                "describes one rank. Give each rank a file of its own."
            )
        if self._cut:
            yield self._cut
        if self._lost:
            yield (
                f"Stretches of unreadable text that were left out: {len(self._lost):,} "
                f"({self._lost_bytes:,} bytes, the first at byte {min(self._lost):,}). The events "
                "in them count nowhere. If several processes wrote to this path at once, the rest "
                "is a mix of their events."
            )
        if self._lost_keys:
            names = ", ".join(f"`{key}`" for _, key in self._lost_keys[:5])
            yield (
                f"Top-level keys that could not be read: {len(self._lost_keys):,} ({names}; the "
                f"first at byte {self._lost_keys[0][0]:,})."
            )
        if self._not_objects:
            yield f"Items among the events that are not objects: {self._not_objects:,}. Left out."
        if self._repeated_keys:
            yield (
                f"Events that repeat a key: {self._repeated_keys:,}. The first value was used. "
                "Several processes that write to one path at once can cause this."
            )
        if self._repairs:
            kinds = "; ".join(
                f"{repair.value}: {self._repairs[repair]:,} (the first at byte {offset:,})"
                for repair, offset in sorted(self._first.items(), key=lambda item: item[1])
            )
            yield f"Invalid JSON was repaired. {kinds[0].upper()}{kinds[1:]}."
