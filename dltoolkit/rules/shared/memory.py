"""What the rules about memory share."""

import os

from dltoolkit.catalog import Catalog
from dltoolkit.database import Row
from dltoolkit.rules.base import MissingEvidenceError
from dltoolkit.rules.subject import Subject

_EVIDENCE = """
SELECT count(*) FILTER (kind = 'failure') AS failed, count(*) AS events FROM allocations"""


def allocator_events(catalog: Catalog) -> Row:
    """The one cheap question that comes before any other."""
    return catalog.rows(_EVIDENCE)[0]


def needs_allocations(subject: Subject) -> None:
    if subject.catalog.shared(allocator_events)["events"]:
        return
    if subject.is_xla:
        how = subject.how_to_record()
        if subject.framework == "jax":
            how = "Print len(jax.live_arrays()) in each step."
        raise MissingEvidenceError("XLA recorded no allocations", how)
    how = subject.how_to_record("profile with profile_memory=True")
    if subject.recordings:
        how = "Record more steps with full detail; --step names them."
    raise MissingEvidenceError("no allocation was recorded", how)


def line_name(file: str | None, line: int | None) -> str | None:
    return f"{os.path.basename(file)}:{line}" if file and line else None


def first_of_each_place(rows: list[Row]) -> list[Row]:
    """Ranks and devices that run one line have one cause."""
    first: dict[tuple[object, ...], Row] = {}
    for row in rows:
        first.setdefault((row["source_file"], row["source_line"]), row)
    return list(first.values())
