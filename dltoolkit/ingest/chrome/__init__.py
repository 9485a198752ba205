"""Reader of Chrome's JSON trace format."""

from dltoolkit.ingest.chrome.header import read_header
from dltoolkit.ingest.chrome.records import stage_records
from dltoolkit.ingest.chrome.split import convert_parts
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage


def read(source: Source, stage: Stage) -> None:
    parts, metadata = convert_parts(source, stage)
    read_header(metadata, stage)
    stage_records(parts, stage)
