"""One JSON array of events to one Parquet file of records, inside DuckDB."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from dltoolkit.database import Connection, exact_path, literal, scalar

USUAL_EVENT_BYTES = 1 << 20

# `ts` is read as a decimal, since a double has steps of 250 ns at epoch-sized times. A double
# holds any duration under 100 days to the nanosecond, and also the absurd ones of unfinished ops.
_CONVERT = """
COPY (
    SELECT {number}::INTEGER AS part, row_number() OVER () - 1 AS position, ph, cat, name,
        try_cast(pid AS BIGINT) AS pid_number, if(pid_number IS NULL, pid, NULL) AS pid_label,
        try_cast(tid AS BIGINT) AS tid_number, if(tid_number IS NULL, tid, NULL) AS tid_label,
        id, bp, try_cast(ts * 1000 AS BIGINT) AS ts_ns, try_cast(dur * 1000 AS BIGINT) AS dur_ns,
        args::VARCHAR AS args
    FROM read_json({source}, format = 'array', compression = 'uncompressed',
        hive_partitioning = false, maximum_object_size = {largest}, columns = {{
            ph: 'VARCHAR', cat: 'VARCHAR', name: 'VARCHAR', pid: 'VARCHAR', tid: 'VARCHAR',
            id: 'VARCHAR', bp: 'VARCHAR', ts: 'DECIMAL(19, 3)', dur: 'DOUBLE', args: 'JSON'}})
) TO {target} (FORMAT parquet, WRITE_BLOOM_FILTER false, DICTIONARY_SIZE_LIMIT 2048)"""


@dataclass(frozen=True)
class Part:
    number: int
    path: Path
    records: int


class InvalidPartError(Exception):
    """The text is not a JSON array of events."""


def convert(db: Connection, number: int, spool: Path, largest: int = USUAL_EVENT_BYTES) -> Part:
    target = spool.with_suffix(".parquet")
    statement = _CONVERT.format(
        number=number, source=literal(exact_path(spool)), target=literal(target), largest=largest
    )
    try:
        with db.cursor() as cursor:
            return Part(number, target, scalar(cursor, statement))
    except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
        raise InvalidPartError(str(error)) from error
