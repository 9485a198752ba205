"""What a file holds that did not reach the tables, counted so that each kind is said once."""

from collections import Counter
from dataclasses import dataclass, field
from typing import SupportsInt

from dltoolkit.ingest.stage import Stage

MAX_LISTED = 8

MALFORMED = "Malformed records that were left out"


@dataclass
class Losses:
    damage: Counter[str] = field(default_factory=Counter)  # By a plural that says what was lost.
    unknown: Counter[str] = field(default_factory=Counter)  # By the name of the field.
    cut_bytes: int = 0  # Of a last packet that is not whole.

    def lose(self, what: str, count: SupportsInt = 1) -> None:
        if number := int(count):
            self.damage[what] += number

    def unknown_list(self) -> str:
        listed = [f"{name} ({count:,})" for name, count in self.unknown.most_common(MAX_LISTED)]
        others = len(self.unknown) - len(listed)
        return ", ".join(listed) + (f" and {others} more kinds" if others else "")

    def report(self, stage: Stage, advice: str = "") -> None:
        if self.cut_bytes:
            stage.cut_off = True
            stage.damage(
                f"The file is cut off: its last {self.cut_bytes:,} bytes are part of a packet. "
                "Every whole packet was read."
            )
        for what, count in self.damage.items():
            stage.damage(f"{what}: {count:,}.")
        if self.unknown:
            stage.warn(f"Skipped data that is not read here: {self.unknown_list()}. {advice}")
