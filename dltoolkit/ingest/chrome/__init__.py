"""Reader of Chrome's JSON trace format."""

from dltoolkit.ingest.chrome.envelope import read_head, read_keys
from dltoolkit.ingest.chrome.header import read_header
from dltoolkit.ingest.chrome.ledger import Ledger, Repair
from dltoolkit.ingest.chrome.records import stage_records
from dltoolkit.ingest.chrome.scan import Scanner
from dltoolkit.ingest.chrome.split import convert_parts
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage


def read(source: Source, stage: Stage) -> None:
    head, rest = read_head(source, stage)
    ledger = Ledger()
    scanner = Scanner(len(head), ledger)
    parts = convert_parts(source, rest, scanner, stage)
    metadata = read_keys(head, scanner.ending, ledger)
    stage.cut_off = ledger.is_cut_off
    for message in ledger.messages():
        stage.damage(message)
    read_header(metadata, stage)
    stage_records(parts, stage, literal_backslashes=ledger.has(Repair.BACKSLASHES))
