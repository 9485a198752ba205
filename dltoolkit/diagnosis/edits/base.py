"""What an edit gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Candidate:
    """One way to make a finding's fix."""

    description: str  # Such as "Give the DataLoader num_workers=4".
    files: dict[str, str]  # The new text of those that change.
    lowers_precision: bool = False
    reorders_random: bool = False  # The same seed may then give other samples.
    changes_validation: bool = False  # The losses and parameters then say nothing of it.


class DeclinedError(Exception):
    """Raised by an edit that is not sure of the code in front of it. The message says why."""


class HazardError(DeclinedError):
    """The fix itself may do harm here, also if it is made by hand. So the finding says why."""


def one(found: Iterable[T], what: str, where: str = "The line") -> T:
    if len(items := list(found)) != 1:
        raise DeclinedError(f"{where} has {'more than one' if items else 'no'} {what}.")
    return items[0]
