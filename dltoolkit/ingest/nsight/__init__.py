"""Reader of NVIDIA's Nsight Systems: its SQLite export, and its report by way of `nsys`."""

from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage

REPORT_MAGIC = b"NVIDIA Tegra Profiler Report "


def recognizes(head: bytes) -> bool:
    return head.startswith(REPORT_MAGIC)


def read(source: Source, stage: Stage) -> None:
    from dltoolkit.ingest.nsight import convert, export
    from dltoolkit.ingest.system import plain_file, sqlite

    path = plain_file(source, stage, (sqlite.MAGIC, REPORT_MAGIC))
    with path.open("rb") as file:
        if recognizes(file.read(len(REPORT_MAGIC))):
            path = convert.to_sqlite(path, stage)
    with sqlite.open_database(path, stage) as database:
        export.read_export(database, stage)
