"""What the readers of Nsight Systems and rocprofv3 share.

These profilers watch a process from outside. Both record the work of the GPUs, the calls of their
runtime, and the ranges that the program marks, and neither knows a framework.
"""

from pathlib import Path

from dltoolkit.ingest.source import PLAIN_BYTES, Source
from dltoolkit.ingest.stage import Stage


def plain_file(source: Source, stage: Stage, starts: tuple[bytes, ...]) -> Path:
    """The file itself if it begins in one of these ways, and else an unpacked copy."""
    with source.path.open("rb") as file:
        if file.read(max(map(len, starts))).startswith(starts):
            return source.path.absolute()
    copy = stage.scratch_file(".plain")
    with copy.open("wb") as file:
        file.writelines(iter(lambda: source.read(PLAIN_BYTES), b""))
    return copy
