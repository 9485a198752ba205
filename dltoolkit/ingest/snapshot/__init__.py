"""Read the memory snapshots of PyTorch's CUDA allocator.

A snapshot has the allocator's blocks at one moment, and perhaps a history of what led there.
`plain_pickle` opens the file, `content` checks it, `stacks` reads its call stacks, `history` plays
it through, and `lives` gives each block its role. The records go into `events` like those of any
trace, so that a stored snapshot can be derived again without its file.
"""

import re

from dltoolkit.db.database import literal
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage

FORMAT = "cuda-snapshot"


def recognizes(head: bytes) -> bool:
    start = head[:512]
    return bool(
        re.match(rb"\x80[\x02-\x05]", start)
        and any(key in start for key in (b"device_traces", b"segments"))
        and any(key in head for key in (b"device_traces", b"total_size"))
    )


def rank_of(name: str) -> int | None:
    """A snapshot states no rank, but its file's name often does."""
    found = re.search(r"(?i)(?<![a-z])rank[_-]?([0-9]{1,7})(?![0-9])", name)
    return int(found[1]) if found else None


def read(source: Source, stage: Stage) -> None:
    from dltoolkit.ingest.snapshot.history import replay

    history = replay(source, stage.label, stage.db, stage.scratch_file(".jsonl"))
    for message in history.damage:
        stage.damage(message)
    for message in history.warnings:
        stage.warn(message)
    stage.header.rank = rank_of(source.path.name)
    stage.header.base_ns = history.base_ns
    stage.add_select(
        "raw_slices",
        f"""SELECT (args ->> 'sequence')::BIGINT AS event_id, 0 AS pid, 0 AS tid,
            args ->> 'kind' AS name, {literal(FORMAT)} AS category,
            (args ->> 'ts_ns')::BIGINT AS start_ns, 0 AS dur_ns, args
        FROM ({history.select})""",
    )
