"""What the rules about memory share."""

import os

from dltoolkit.db.database import Row
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import MissingEvidenceError
from dltoolkit.store.catalog import Catalog

_EVIDENCE = """
SELECT count(*) FILTER (kind = 'failure') AS failed, count(*) AS events,
    count(*) FILTER (device ^@ 'cuda') AS on_gpu
FROM allocations"""


def allocator_events(catalog: Catalog) -> Row:
    """The one cheap question that comes before any other."""
    return catalog.rows(_EVIDENCE)[0]


def needs_allocations(run: MeasuredRun) -> None:
    if run.catalog.shared(allocator_events)["events"]:
        return
    if run.is_xla:
        how = run.how_to_record()
        if run.framework == "jax":
            how = "Print len(jax.live_arrays()) in each step."
        raise MissingEvidenceError("XLA recorded no allocations", how)
    how = run.how_to_record("profile with profile_memory=True")
    if run.recordings:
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
