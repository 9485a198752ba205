"""What linking works on: a whole trace, or one period of a large one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from dltoolkit.db.arrays import Flags, Ints
from dltoolkit.ingest.link.flows import Flows
from dltoolkit.ingest.link.intervals import FOREVER
from dltoolkit.ingest.link.nest import Tree
from dltoolkit.ingest.link.slices import Slices
from dltoolkit.ingest.link.threads import Census
from dltoolkit.ingest.writer import Batch


@dataclass(frozen=True)
class Part:
    """The slices that start in a period, which are its `own`, and those that they link to."""

    slices: Slices
    tree: Tree
    flows: Flows
    own: Flags
    start_ns: int = -FOREVER
    end_ns: int = FOREVER
    launched: bool = False  # Some device event of the trace is known to have a launch.


class Trace(Protocol):
    census: Census

    def events(self, ids: Ints) -> Batch:
        """What linking adds to the `events` table for these events."""

    def flows(self) -> Iterator[Batch]: ...

    def outline(self, roles: Ints) -> Slices:
        """At least the slices from which steps are found."""

    def parts(self) -> Iterator[Part]:
        """In order of time."""
