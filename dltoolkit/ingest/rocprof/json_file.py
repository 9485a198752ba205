"""rocprofv3's JSON: a list of processes, each with its names and its arrays of records."""

import mmap
from pathlib import Path

import duckdb
import msgspec

from dltoolkit.common.errors import reason
from dltoolkit.db.database import empty, exact_path, from_rows, literal, read_parquet
from dltoolkit.ingest.rocprof.shared import stage_rocprof
from dltoolkit.ingest.stage import Stage

GPU = 2  # An agent's `type`.

_HANDLE = "STRUCT(handle UBIGINT)"
_SIZE = "STRUCT(x BIGINT, y BIGINT, z BIGINT)"
_RECORD = dict.fromkeys(("kind", "operation", "thread_id", "bytes"), "BIGINT") | {
    "start_timestamp": "UBIGINT",
    "end_timestamp": "UBIGINT",
    "correlation_id": "STRUCT(internal BIGINT)",
    **dict.fromkeys(("stream_id", "src_agent_id", "dst_agent_id"), _HANDLE),
    "dispatch_info": f"""STRUCT(agent_id {_HANDLE}, queue_id {_HANDLE}, kernel_id BIGINT,
        grid_size {_SIZE}, workgroup_size {_SIZE})""",
}
_CALLS = ("hip_api", "hsa_api", "marker_api", "rccl_api")
_COMMON = """pid, try_cast(start_timestamp AS BIGINT) AS start_ns,
    try_cast(end_timestamp AS BIGINT) AS end_ns, correlation_id.internal AS correlation"""


class _Handle(msgspec.Struct):
    handle: int


class _Agent(msgspec.Struct):
    id: _Handle
    type: int
    gpu_index: int | None = None
    logical_node_type_id: int | None = None
    product_name: str = ""
    cu_count: int | None = None


class _Symbol(msgspec.Struct):
    kernel_id: int
    kernel_name: str = ""
    formatted_kernel_name: str = ""


class _Kind(msgspec.Struct):
    kind: str
    operations: list[str]


class _Message(msgspec.Struct):
    key: int
    value: str


class _Strings(msgspec.Struct):
    buffer_records: list[_Kind]
    marker_api: list[_Message] = []


class _Metadata(msgspec.Struct):
    pid: int  # The rest is the host and the command line.


class _Process(msgspec.Struct):
    metadata: _Metadata
    agents: list[_Agent]
    kernel_symbols: list[_Symbol]
    strings: _Strings
    buffer_records: dict[str, msgspec.Raw]


class _Output(msgspec.Struct):
    processes: list[_Process] = msgspec.field(name="rocprofiler-sdk-tool")


def read_json(path: Path, stage: Stage) -> None:
    with path.open("rb") as file:  # The map closes with the last record that refers to it.
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        processes = msgspec.json.decode(content, type=_Output).processes
        _define_names(processes, stage)
        kernels, copies, calls = (
            _records(processes, kinds, stage)
            for kinds in (("kernel_dispatch",), ("memory_copy",), _CALLS)
        )
    except (msgspec.ValidationError, duckdb.InvalidInputException) as error:
        raise stage.refusal(
            f"has a schema that DLToolkit does not know, or is damaged: {_cause(error)}."
        ) from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise stage.refusal(
            f"is cut off or damaged: {reason(error)}. Did the job end before rocprofv3 had "
            "written it?"
        ) from error
    sizes = ", ".join(
        f"dispatch_info.{size}_size.{axis} AS {size}_{axis}"
        for size in ("grid", "workgroup")
        for axis in "xyz"
    )
    stage_rocprof(
        stage,
        kernels=f"""SELECT {_COMMON}, {sizes}, s.name, device,
                try_cast(coalesce(stream_id, dispatch_info.queue_id).handle AS BIGINT) AS stream
            FROM ({kernels}) r
            LEFT JOIN symbols s ON s.process = r.process AND s.id = dispatch_info.kernel_id
            LEFT JOIN agents a ON a.process = r.process AND a.id = dispatch_info.agent_id.handle""",
        copies=f"""SELECT {_COMMON}, bytes, try_cast(stream_id.handle AS BIGINT) AS stream,
                o.name AS direction, a.device AS source, b.device AS target
            FROM ({copies}) r LEFT JOIN operations o USING (process, kind, operation)
            LEFT JOIN agents a ON a.process = r.process AND a.id = src_agent_id.handle
            LEFT JOIN agents b ON b.process = r.process AND b.id = dst_agent_id.handle""",
        calls=f"""SELECT {_COMMON}, thread_id AS tid, coalesce(domain, upper(list)) AS domain,
                coalesce(m.name, o.name) AS name
            FROM ({calls}) r LEFT JOIN operations o USING (process, kind, operation)
            LEFT JOIN messages m ON m.process = r.process
                AND m.id = if(list = 'marker_api', correlation_id.internal, NULL)""",
        agents="FROM agents",
    )


def _cause(error: Exception) -> str:
    """DuckDB would name a scratch file."""
    return reason(error).rpartition('", ')[2].rstrip(".")


def _define_names(processes: list[_Process], stage: Stage) -> None:
    def define(table: str, key: str, columns: str, values: list[tuple[object, ...]]) -> None:
        types = dict(column.split() for column in f"process BIGINT, {columns}".split(", "))
        listed = from_rows((dict(zip(types, row, strict=True)) for row in values), types)
        select = f"SELECT DISTINCT ON (process, {key}) * FROM ({listed})"
        stage.db.execute(f"CREATE TABLE {table} AS {select}")

    each = list(enumerate(processes))
    agents: list[tuple[object, ...]] = [
        (n, a.id.handle, index, a.product_name, a.cu_count)
        for n, process in each
        for a in process.agents
        if a.type == GPU
        for index in [a.logical_node_type_id if a.gpu_index is None else a.gpu_index]
    ]
    define("agents", "id", "id UBIGINT, device BIGINT, name VARCHAR, units BIGINT", agents)
    symbols: list[tuple[object, ...]] = [
        (n, symbol.kernel_id, symbol.formatted_kernel_name or symbol.kernel_name)
        for n, process in each
        for symbol in process.kernel_symbols
    ]
    define("symbols", "id", "id BIGINT, name VARCHAR", symbols)
    operations: list[tuple[object, ...]] = [
        (n, kind, operation, domain.kind, name)
        for n, process in each
        for kind, domain in enumerate(process.strings.buffer_records)
        for operation, name in enumerate(domain.operations)
    ]
    columns = "kind BIGINT, operation BIGINT, domain VARCHAR, name VARCHAR"
    define("operations", "kind, operation", columns, operations)
    messages: list[tuple[object, ...]] = [
        (n, message.key, message.value) for n, p in each for message in p.strings.marker_api
    ]
    define("messages", "id", "id BIGINT, name VARCHAR", messages)


def _records(processes: list[_Process], lists: tuple[str, ...], stage: Stage) -> str:
    """Each array becomes a file of its own, which DuckDB reads a piece at a time."""
    selects = [empty(_RECORD | {"process": "BIGINT", "pid": "BIGINT", "list": "VARCHAR"})]
    columns = ", ".join(f"{name}: {literal(type_)}" for name, type_ in _RECORD.items())
    for number, process in enumerate(processes):
        for name in lists:
            if len(array := process.buffer_records.get(name, msgspec.Raw())) <= len("[]"):
                continue
            text, table = stage.scratch_file(".json"), stage.scratch_file(".parquet")
            text.write_bytes(array)
            stage.db.execute(
                f"""COPY (FROM read_json({literal(exact_path(text))}, format = 'array',
                    columns = {{{columns}}}, hive_partitioning = false)) TO {literal(table)}"""
            )
            text.unlink()
            pid = process.metadata.pid % (1 << 32)
            selects.append(f"SELECT *, {number}, {pid}, '{name}' FROM {read_parquet([table])}")
    return " UNION ALL ".join(selects)
