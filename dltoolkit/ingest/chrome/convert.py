"""One JSON array of events to one Parquet file of records, inside DuckDB."""

import re
from dataclasses import dataclass
from pathlib import Path

import duckdb

from dltoolkit.database import Connection, exact_path, literal, scalar

USUAL_EVENT_BYTES = 1 << 20
SAMPLE_BYTES = 256 << 10

_READ = """{source}, format = 'array', compression = 'uncompressed', hive_partitioning = false,
    maximum_object_size = {largest}"""

# `ts` is read as a decimal, since a double has steps of 250 ns at epoch-sized times. Only those
# need the wide type, whose 128-bit arithmetic makes the whole conversion a sixth slower.
_NARROW = {
    "digits": 18,
    "ts_ns": "trunc(ts)::BIGINT * 1000 + ((ts - trunc(ts))::DOUBLE * 1000)::BIGINT",
}
_WIDE = {"digits": 19, "ts_ns": "try_cast(ts * 1000 AS BIGINT)"}
_EPOCH_TIME = re.compile(rb'"ts"\s*:\s*"?(?:\d{16}|[\d.]+[eE])')

# A double holds any duration under 100 days to the nanosecond, and also the absurd ones of
# unfinished ops.
_CONVERT = """
COPY (
    SELECT {number}::INTEGER AS part, row_number() OVER () - 1 AS position, ph, cat, name,
        try_cast(pid AS BIGINT) AS pid_number, if(pid_number IS NULL, pid, NULL) AS pid_label,
        try_cast(tid AS BIGINT) AS tid_number, if(tid_number IS NULL, tid, NULL) AS tid_label,
        {ts_ns} AS ts_ns, try_cast(dur * 1000 AS BIGINT) AS dur_ns,
        id, id2, scope, bp, bind_id, flow_in, flow_out, {args} AS args
    FROM read_json({read}, ignore_errors = {lenient}, columns = {{
        ph: 'VARCHAR', cat: 'VARCHAR', name: 'VARCHAR', pid: 'VARCHAR', tid: 'VARCHAR',
        ts: 'DECIMAL({digits}, 3)', dur: 'DOUBLE', id: 'VARCHAR', id2: 'VARCHAR',
        scope: 'VARCHAR', bp: 'VARCHAR', bind_id: 'VARCHAR', flow_in: 'BOOLEAN',
        flow_out: 'BOOLEAN', args: 'JSON'}})
) TO {target} (FORMAT parquet, WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT 2048)"""

_ARGS = "args::VARCHAR"
# DuckDB lets a bare nan or inf through. A false alarm only sends the part to the scanner.
_FINITE_ARGS = rf"""if(regexp_matches({_ARGS}, '(?i)[:,\[]-?(nan|inf|infinity)[,}}\]]'),
    error('not finite'), {_ARGS})"""

_MISSHAPEN = """
SELECT count(*) FILTER (json_type(json) <> 'OBJECT'),
    count(*) FILTER (len(json_keys(json)) > list_unique(json_keys(json)))
FROM read_json_objects({read})"""


@dataclass(frozen=True)
class Part:
    path: Path
    records: int
    not_objects: int = 0
    repeated_keys: int = 0


class InvalidPartError(Exception):
    """The text is not a JSON array of well-formed events."""


def convert(db: Connection, number: int, spool: Path) -> Part:
    """Convert text that nothing has checked."""
    return _convert(db, number, spool, _read(spool, USUAL_EVENT_BYTES), _FINITE_ARGS)


def convert_valid(db: Connection, number: int, spool: Path) -> Part:
    """Convert valid JSON and remove it. A field of the wrong type becomes NULL."""
    read = _read(spool, max(spool.stat().st_size, USUAL_EVENT_BYTES))
    try:
        part = _convert(db, number, spool, read, _ARGS)
    except InvalidPartError:
        part = _convert(db, number, spool, read, _ARGS, lenient=True)
        with db.cursor() as cursor:
            counts = cursor.execute(_MISSHAPEN.format(read=read)).fetchall()[0]
        part = Part(part.path, part.records, *counts)
    spool.unlink()
    return part


def _read(spool: Path, largest: int) -> str:
    return _READ.format(source=literal(exact_path(spool)), largest=largest)


def _convert(
    db: Connection, number: int, spool: Path, read: str, args: str, lenient: bool = False
) -> Part:
    target = spool.with_suffix(".parquet")
    with spool.open("rb") as file:
        times = _WIDE if lenient or _EPOCH_TIME.search(file.read(SAMPLE_BYTES)) else _NARROW
    statement = _CONVERT.format(
        number=number, read=read, args=args, lenient=lenient, target=literal(target), **times
    )
    try:
        with db.cursor() as cursor:
            return Part(target, scalar(cursor, statement))
    except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
        raise InvalidPartError(str(error)) from error
