"""Ingest one file: read it, link it and write its tables."""

import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import duckdb

from dltoolkit.database import Connection, conform, connect, literal, rows
from dltoolkit.errors import StoreError, TraceError, reason
from dltoolkit.ingest import dialects
from dltoolkit.ingest.formats import reader
from dltoolkit.ingest.source import open_source
from dltoolkit.ingest.stage import Options, Stage
from dltoolkit.resources import Resources
from dltoolkit.schema import TABLES

_PARQUET = (
    "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PARQUET_VERSION v2,"
    " WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT 4096"
)
_EXTENT = """
SELECT min(start_ns) AS start_ns, max(start_ns + coalesce(dur_ns, 0)) - min(start_ns) AS span_ns,
    (SELECT min(pid) FROM thread_roles WHERE role = 'main') AS pid
FROM fields WHERE kind NOT IN ('profiler', 'memory') AND NOT untimed"""


@dataclass(frozen=True)
class TraceFile:
    path: Path
    label: str  # What messages and the `traces` table call it.
    format: str
    run_id: str
    trace_id: str


@dataclass(frozen=True)
class Identity:
    """What tells whether two files come from one job."""

    file: TraceFile
    rank: int | None
    world_size: int | None
    pid: int | None
    start_ns: int  # Wall time, as far as the file gives it.
    end_ns: int


def ingest_trace(
    file: TraceFile,
    folder: Path,
    options: Options,
    resources: Resources,
    advance: Callable[[int], None],
) -> Identity:
    """Write one Parquet file for each table into `folder`, which must not exist yet."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix="dltoolkit-") as scratch,
            connect(resources, Path(scratch, "spill")) as db,
        ):
            stage = Stage(file.label, db, Path(scratch), resources, options)
            with open_source(file.path, advance) as source:
                reader(file.format)(source, stage)
            stage.publish()
            return _link_and_write(file, stage, folder)
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise StoreError(
            f"{file.label}: ran out of room, or could not write, while reading it: "
            f"{reason(error)}. Working files go to {tempfile.gettempdir()} (set TMPDIR to change)."
        ) from error
    except (duckdb.OutOfRangeException, duckdb.ConversionException) as error:
        raise TraceError(f"{file.label}: holds impossible values: {reason(error)}") from error


def _link_and_write(file: TraceFile, stage: Stage, folder: Path) -> Identity:
    from dltoolkit.ingest.link import link  # NumPy is not needed to open a cached store.

    if not rows(stage.db, "(SELECT 1 FROM raw_slices UNION ALL SELECT 1 FROM raw_counters) LIMIT 1"):
        lost = "".join(f" {warning}" for warning in stage.warnings)
        raise stage.refusal(f"holds no events. Did the profiler run over any work?{lost}")
    dialect = dialects.choose(stage)
    selects = link(stage, dialect)
    header, extent = stage.header, rows(stage.db, _EXTENT)[0]
    summary = extent | {
        "run_id": file.run_id,
        "path": file.label,
        "format": file.format,
        "producer": dialect.producer,
        "rank": header.rank,
        "world_size": header.world_size,
        "base_ns": header.base_ns,
        "metadata": json.dumps(header.metadata, default=str),
        "warnings": stage.warnings,
    }
    traces = "SELECT " + ", ".join(f"{literal(v)} AS {name}" for name, v in summary.items())
    folder.mkdir()
    with ThreadPoolExecutor(min(stage.resources.threads, 2)) as pool:
        jobs = [
            pool.submit(_write, stage.db, table, select, file.trace_id, folder)
            for table, select in (selects | {"traces": traces}).items()
        ]
        for job in jobs:
            job.result()
    start_ns = (header.base_ns or 0) + (extent["start_ns"] or 0)
    end_ns = start_ns + (extent["span_ns"] or 0)
    return Identity(file, header.rank, header.world_size, extent["pid"], start_ns, end_ns)


def _write(db: Connection, table: str, select: str, trace_id: str, folder: Path) -> None:
    with db.cursor() as cursor:
        cursor.execute("SET preserve_insertion_order = false")
        tagged = f"SELECT {literal(trace_id)} AS trace_id, * FROM ({select})"
        target = literal(folder / f"{table}.parquet")
        cursor.execute(
            f"COPY ({conform(cursor, tagged, TABLES[table].types)}) TO {target} ({_PARQUET})"
        )
