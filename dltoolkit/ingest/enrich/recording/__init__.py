"""Add what `dltoolkit record` noted to its timed traces: exact lines, modules and the overhead."""

import re

from dltoolkit.ingest.enrich.base import Linked
from dltoolkit.ingest.source import PACKED_ENDING

_TIMED = re.compile(rf"(timed(\.rank\d+)?)\.pt\.trace\.json({PACKED_ENDING})?")


def apply(run: Linked) -> None:
    notes = [side.path for side in run.side_files if side.kind == "recording"]
    for file in (trace.file for trace in run.traces):
        if (timed := _TIMED.fullmatch(file.path.name)) and file.path.with_name("detail").is_dir():
            expected = f"{timed[1]}.dltoolkit.json"
            if all(path.name != expected for path in notes):
                run.warnings.append(f"{file.label} has no exact lines: {expected} is missing.")
    if notes:
        from dltoolkit.ingest.enrich.recording.merge import merge

        merge(run, notes)
