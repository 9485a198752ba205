"""rocprofv3's CSV files: one for each kind of record, joined by correlation id.

Columns are found by name, since the layouts of 2024, of 2025 and of `rocpd convert` differ.
"""

import csv
import re
from pathlib import Path

import duckdb

from dltoolkit.common.errors import reason
from dltoolkit.db.database import empty, exact_path, literal, read_parquet, rows, scalar
from dltoolkit.ingest.rocprof.csv_names import AGENTS, csv_kind
from dltoolkit.ingest.rocprof.shared import stage_rocprof
from dltoolkit.ingest.source import PLAIN_BYTES, Source, open_source
from dltoolkit.ingest.stage import Stage

# How far apart in time the files of one process can lie. Its HIP calls surround all its work.
WITH_CALLS_NS, OTHERWISE_NS = 10**9, 600 * 10**9

_SIZES = [f"{size}_size_{axis}" for size in ("grid", "workgroup") for axis in "xyz"]
_NUMBERS = [*_SIZES, "start_timestamp", "end_timestamp", "correlation_id", "process_id"]
_NUMBERS += ["thread_id", "stream_id", "queue_id", "bytes", "logical_node_id", "cu_count"]
_TEXTS = ["guid", "kernel_name", "direction", "domain", "function", "agent_id", "agent_type"]
_TEXTS += ["source_agent_id", "destination_agent_id", "product_name"]
_COLUMNS = dict.fromkeys(_NUMBERS, "BIGINT") | dict.fromkeys(_TEXTS, "VARCHAR")
_COMMON = """start_timestamp AS start_ns, end_timestamp AS end_ns, correlation_id AS correlation,
    coalesce(process_id, owner) AS pid"""


def read_set(source: Source, others: list[Path], stage: Stage) -> None:
    tables = [_load(source, "", stage)]
    for path in others:
        with open_source(path) as other:
            kind, table = _load(other, f"{path.name} ", stage)
        if other.damage:
            stage.damage(f"{path.name}: {other.damage}")
        if kind == "agent" or (kind and _is_same_run(tables[0][1], table, stage)):
            tables.append((kind, table))
        elif kind:
            stage.warn(f"Left out {path.name}: its times are those of another run.")
        else:
            stage.damage(f"Left out {path.name}: it lacks the columns that rocprofv3 writes.")
    for name in ("kernel", "copy", "call", "agent"):
        own = [f"FROM {table}" for kind, table in tables if kind == name] or [empty(_COLUMNS)]
        stage.db.execute(f"CREATE VIEW {name}_rows AS {' UNION ALL '.join(own)}")
    # Only calls state their process. The first thread of one has the process's id.
    stage.db.execute(
        """CREATE TABLE owners AS SELECT guid, coalesce(min(process_id), min(thread_id)) AS owner
        FROM (FROM call_rows UNION ALL FROM kernel_rows) GROUP BY guid;
        CREATE TABLE gpus AS SELECT logical_node_id, min(product_name) AS name,
            min(cu_count) AS units, row_number() OVER (ORDER BY logical_node_id) - 1 AS device
        FROM agent_rows WHERE agent_type = 'GPU' GROUP BY logical_node_id"""
    )
    sizes = ", ".join(f"{name} AS {name.replace('_size', '')}" for name in _SIZES)
    stage_rocprof(
        stage,
        kernels=f"""SELECT {_COMMON}, {sizes}, kernel_name AS name, {_device("agent_id")} AS device,
            coalesce(stream_id, queue_id) AS stream
            FROM kernel_rows LEFT JOIN owners USING (guid)""",
        copies=f"""SELECT {_COMMON}, direction, bytes, stream_id AS stream,
            {_device("source_agent_id")} AS source, {_device("destination_agent_id")} AS target
            FROM copy_rows LEFT JOIN owners USING (guid)""",
        calls=f"""SELECT {_COMMON}, thread_id AS tid, domain, function AS name
            FROM call_rows LEFT JOIN owners USING (guid)""",
        agents="FROM gpus",
    )


def _device(column: str) -> str:
    """`GPU 0` counts the GPUs. `Agent 2` and `2` count CPUs too, which the agents' file lists."""
    number = rf"try_cast(regexp_extract({column}, '\d+$') AS BIGINT)"
    counted = (
        "(SELECT map(list(logical_node_id), list(device)) FROM gpus WHERE logical_node_id >= 0)"
    )
    return f"coalesce(if({column} ^@ 'GPU', NULL, {counted}[{number}]), {number})"


def _is_same_run(first: str, other: str, stage: Stage) -> bool:
    (a,), (b,) = (
        rows(
            stage.db,
            f"""SELECT min(start_timestamp) AS start, max(end_timestamp) AS stop,
                bool_or(domain ^@ 'HIP_RUNTIME') AS calls FROM {table}""",
        )
        for table in (first, other)
    )
    if None in (a["start"], a["stop"], b["start"], b["stop"]):
        return True
    apart_ns: int = max(a["start"], b["start"]) - min(a["stop"], b["stop"])
    return apart_ns < (WITH_CALLS_NS if a["calls"] or b["calls"] else OTHERWISE_NS)


def _load(source: Source, called: str, stage: Stage) -> tuple[str | None, str]:
    """The file's kind, and a table expression with all of `_COLUMNS`."""
    text, table = stage.scratch_file(".csv"), stage.scratch_file(".parquet")
    head = last = source.read(PLAIN_BYTES)
    if not (kind := "agent" if AGENTS in called else csv_kind(head)):
        return None, ""
    with text.open("wb") as file:
        file.write(head)
        while block := source.read(PLAIN_BYTES):
            file.write(last := block)
    line = re.split("[\r\n]", head[: 1 << 12].decode(errors="replace").lower())[0]
    delimiter = max(",;\t", key=line.count)
    names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter))] or [""]
    columns = ", ".join(f"c{number}: 'VARCHAR'" for number in range(len(names)))
    values = ", ".join(f"{_value(name, names)} AS {name}" for name in _COLUMNS)
    try:
        stage.db.execute(
            f"""DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans;
            COPY (SELECT {values} FROM read_csv({literal(exact_path(text))}, header = true,
                auto_detect = false, delim = {literal(delimiter)}, quote = '"', escape = '"',
                columns = {{{columns}}}, store_rejects = true, hive_partitioning = false)
            ) TO {literal(table)}"""
        )
    except duckdb.InvalidInputException as error:
        cause = reason(error).replace(str(text), source.path.name)
        raise stage.refusal(f"{called}is damaged, and cannot be read as CSV: {cause}") from error
    text.unlink()
    if lost := scalar(stage.db, "SELECT count(DISTINCT line) FROM reject_errors"):
        is_cut = not last.endswith(b"\n")
        stage.cut_off |= is_cut
        fault = "is cut off" if is_cut else "is damaged"
        stage.damage(f"{called or 'The file '}{fault}. Rows that could not be read: {lost:,}.")
    select = f"SELECT count(*) > 0 AND count(start_timestamp) = 0 FROM {read_parquet([table])}"
    if kind != "agent" and scalar(stage.db, select):
        raise stage.refusal(
            f"{called}has times that are not whole nanoseconds. A spreadsheet rounds them when it "
            "saves: use the file as rocprofv3 wrote it."
        )
    return kind, read_parquet([table])


def _value(name: str, header: list[str]) -> str:
    if name not in header:
        return "''" if name == "guid" else f"NULL::{_COLUMNS[name]}"
    column = f"c{header.index(name)}"
    if name in _TEXTS:
        return f"coalesce({column}, '')"
    return rf"if(regexp_full_match({column}, ' *\d+ *'), try_cast({column} AS BIGINT), NULL)"
