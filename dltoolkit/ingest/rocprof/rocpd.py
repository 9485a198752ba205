"""rocprofv3's database, rocpd, in version 3 of its schema.

Each process has its own tables, whose names end alike. The views that unite them are not run.
"""

from dltoolkit.db.database import literal, rows, scalar
from dltoolkit.ingest.rocprof.shared import stage_rocprof
from dltoolkit.ingest.stage import Stage
from dltoolkit.ingest.system import ranks
from dltoolkit.ingest.system.sqlite import Loader

VERSION = "3"

_KERNELS = "rocpd_kernel_dispatch"
_SIZES = [f"{size}_size_{axis}" for size in ("grid", "workgroup") for axis in "xyz"]
# What the schema calls `correlation_id` is the program's own. A launch and its work share this.
_COMMON = 'p.pid, r.start AS start_ns, r."end" AS end_ns, e.stack_id AS correlation'


def read_database(database: Loader, stage: Stage) -> None:
    suffixes = [
        name.removeprefix(_KERNELS) for name in database.tables if name.startswith(_KERNELS)
    ]
    for table in database.tables:
        if table.startswith("rocpd_metadata"):
            _check_version(database.load(table, "tag$ value$"), stage)
    if not suffixes:
        raise stage.refusal(
            f"has a schema that DLToolkit does not know: it lacks the table {_KERNELS}, which "
            "rocprofv3 writes."
        )
    parts = [_selects(database, suffix, stage) for suffix in suffixes]
    kernels, copies, calls, agents, environments = map(" UNION ALL ".join, zip(*parts, strict=True))
    # Of several processes, each has a rank of its own, which says nothing of the others.
    found = rows(stage.db, environments)
    launched = ranks.launched_as(found[0]) if len(found) == 1 else None
    stage_rocprof(stage, kernels, copies, calls, agents, launched)


def _check_version(metadata: str, stage: Stage) -> None:
    version = scalar(stage.db, f"SELECT value FROM {metadata} WHERE tag = 'schema_version'")
    if version and version.partition(".")[0] != VERSION:
        raise stage.refusal(
            f"has version {version[:20]!r} of the rocpd schema, and DLToolkit knows only version "
            f"{VERSION}. Convert it with `rocpd convert -i FILE --output-format csv`."
        )


def _selects(database: Loader, suffix: str, stage: Stage) -> tuple[str, ...]:
    def load(table: str, needed: str, optional: str = "") -> str:
        name = f"rocpd_{table}{suffix}"
        if name not in database.tables:
            raise stage.refusal(
                f"has a schema that DLToolkit does not know: it lacks the table rocpd_{table}."
            )
        return database.load(name, needed, optional)

    strings = load("string", "id string$")
    processes = load("info_process", "id pid", "environment$")
    agents = load("info_agent", "id type$ type_index", "product_name$ extdata$")
    gpus = f"(FROM {agents} WHERE type = 'GPU')"
    timed = "pid start end event_id"
    dispatches = load("kernel_dispatch", f"{timed} agent_id kernel_id stream_id", " ".join(_SIZES))
    copies = load("memory_copy", f"{timed} name_id src_agent_id dst_agent_id size", "stream_id")
    joins = f"""r LEFT JOIN {processes} p ON p.id = r.pid
        LEFT JOIN {load("event", "id category_id stack_id", "extdata$")} e ON e.id = r.event_id"""
    sizes = ", ".join(f"{name} AS {name.replace('_size', '')}" for name in _SIZES)
    variables = ", ".join(f"e ->> {literal(name)} AS {name}" for name in ranks.NAMES)
    return (
        f"""SELECT {_COMMON}, {sizes}, display_name AS name, type_index AS device,
            stream_id AS stream
        FROM {dispatches} {joins} LEFT JOIN {gpus} a ON a.id = agent_id
        LEFT JOIN {load("info_kernel_symbol", "id display_name$")} k ON k.id = kernel_id""",
        f"""SELECT {_COMMON}, string AS direction, a.type_index AS source, b.type_index AS target,
            stream_id AS stream, size AS bytes
        FROM {copies} {joins} LEFT JOIN {strings} s ON s.id = name_id
        LEFT JOIN {gpus} a ON a.id = src_agent_id LEFT JOIN {gpus} b ON b.id = dst_agent_id""",
        f"""SELECT {_COMMON}, t.tid, d.string AS domain,
            coalesce(try_cast(e.extdata AS JSON) ->> 'message', s.string) AS name
        FROM {load("region", f"{timed} tid name_id")} {joins}
        LEFT JOIN {load("info_thread", "id tid")} t ON t.id = r.tid
        LEFT JOIN {strings} s ON s.id = name_id LEFT JOIN {strings} d ON d.id = category_id""",
        f"""SELECT type_index AS device, product_name AS name,
            try_cast(try_cast(extdata AS JSON) ->> 'cu_count' AS BIGINT) AS units FROM {gpus}""",
        f"SELECT {variables} FROM (SELECT try_cast(environment AS JSON) AS e FROM {processes})",
    )
