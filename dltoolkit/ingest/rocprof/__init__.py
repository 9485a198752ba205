"""Reader of AMD's rocprofv3: its JSON, its set of CSV files, and its rocpd database."""

import re
from pathlib import Path

from dltoolkit.ingest.rocprof.csv_names import AGENTS, csv_kind
from dltoolkit.ingest.source import PACKED_ENDING, Source, open_source
from dltoolkit.ingest.stage import Stage

JSON_START = re.compile(rb'\s*\{\s*"rocprofiler-sdk-tool"')

# What one process writes, after a common prefix. Each of the first three holds all that the later
# ones do, and the CSV files hold a part each.
_WHOLE = ("results.db", "results.json", "results.pftrace")
_KINDS = ("kernel", "memory_copy", "regions")
_APIS = ("hip", "marker", "rccl", "hsa", "rocdecode", "rocjpeg")
_TABLES = (*(f"{kind}_trace.csv" for kind in _KINDS), *(f"{api}_api_trace.csv" for api in _APIS))
_PACKINGS = ("", ".gz", ".zst", ".xz", ".bz2")


def recognizes(head: bytes) -> bool:
    return bool(JSON_START.match(head) or csv_kind(head))


def _written_with(path: Path, endings: tuple[str, ...]) -> list[Path]:
    """The files with its prefix and these endings, in their order."""
    known = "|".join(map(re.escape, _WHOLE + _TABLES))
    if not (named := re.fullmatch(f"(.*?)({known})({PACKED_ENDING})?", path.name, re.DOTALL)):
        return []
    found = (
        (path.with_name(f"{named[1]}{ending}{packing}") for packing in _PACKINGS)
        for ending in endings
    )
    firsts = (next(filter(Path.is_file, copies), None) for copies in found)
    return list(filter(None, firsts))


def other_tables(path: Path) -> list[Path]:
    """The CSV files that are read with this one."""
    own = re.sub(f"{PACKED_ENDING}$", "", path.name)
    return _written_with(path, tuple(end for end in (*_TABLES, AGENTS) if not own.endswith(end)))


def outputs(path: Path) -> list[Path]:
    """The outputs of the process that wrote this one, the best first."""
    return _written_with(path, _WHOLE + _TABLES)


def read(source: Source, stage: Stage) -> None:
    from dltoolkit.ingest.rocprof import csv_files, json_file, rocpd
    from dltoolkit.ingest.system import plain_file, sqlite

    with open_source(source.path) as start:
        head = start.read(1 << 12)
    if head.startswith(sqlite.MAGIC):
        with sqlite.open_database(plain_file(source, stage, (sqlite.MAGIC,)), stage) as database:
            rocpd.read_database(database, stage)
    elif csv_kind(head):
        csv_files.read_set(source, other_tables(source.path), stage)
    else:
        json_file.read_json(plain_file(source, stage, (b'{"', b"{\n")), stage)
