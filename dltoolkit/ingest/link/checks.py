"""Warn about records that are well-formed but cannot be right."""

from dltoolkit.database import rows
from dltoolkit.ingest.stage import Stage

# Neighbours on a stream overlap by microseconds in healthy traces. An event that outlasts
# later ones of its own stream by this much has a wrong duration.
OVERRUN_NS = 1_000_000

_COUNTS = f"""
SELECT
    (SELECT count(*) FROM fields WHERE dur_ns IS NULL AND NOT untimed) AS unfinished,
    (SELECT count(*) FROM fields WHERE untimed) AS untimed,
    (SELECT count(*) FROM pairs WHERE ambiguous) AS ambiguous,
    (SELECT count(*) FROM device_work
     WHERE correlation IS NULL AND EXISTS (FROM pairs)) AS anonymous,
    (SELECT count(DISTINCT long.event_id)
     FROM (FROM device_work WHERE dur_ns > {OVERRUN_NS}) long
     JOIN linked child ON child.parent_id = long.event_id
     JOIN device_work d ON d.event_id = child.event_id AND d.stream = long.stream
     WHERE long.start_ns + long.dur_ns - d.start_ns - d.dur_ns > {OVERRUN_NS}) AS overruns"""

_MESSAGES = {
    "unfinished": "Events that never ended: {}. Their duration is unknown and counts nowhere.",
    "untimed": "Device events without timing: {}. They are in `events`, but in no total.",
    "ambiguous": "Device events whose correlation id is on several calls: {}. "
    "They were matched by order.",
    "anonymous": "Device events without a correlation id: {}. They count, but have no operator.",
    "overruns": "Device events that outlast later work on their own stream: {}. Their durations "
    "are kept as recorded and are probably too long, so doubt the device totals.",
}


def check(stage: Stage) -> None:
    for name, count in rows(stage.db, _COUNTS)[0].items():
        if count:
            stage.warn(_MESSAGES[name].format(f"{count:,}"))
