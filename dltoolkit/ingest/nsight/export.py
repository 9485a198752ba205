"""Stage the tables of Nsight Systems' SQLite export.

A table exists only if it has rows. Names are numbers in `StringIds`, which also holds the job's
logs: only the strings that an event names go any further.
"""

from dltoolkit.db.database import literal, rows, scalar
from dltoolkit.ingest.stage import BASE_BITS, Stage, natural
from dltoolkit.ingest.system import ranks
from dltoolkit.ingest.system.records import Records, stage_records
from dltoolkit.ingest.system.sqlite import Loader

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_ACTIVITIES = ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME")
_ON_DEVICE = "start end deviceId streamId"
_LINKED = "correlationId globalPid"

# A global id packs the machine, the process and the thread.
_TIMES = 'start AS start_ns, "end" AS end_ns'
_THREAD = "(globalTid >> 24) & 16777215 AS pid, globalTid & 16777215 AS tid"
_WORK = f"""{_TIMES}, (globalPid >> 24) & 16777215 AS pid, deviceId AS device, streamId AS stream,
    correlationId AS correlation"""

# By `copyKind` and by `srcKind`, from 0. Arrays (A) lie on the device, and the last three
# directions are migrations of unified memory.
_DIRECTIONS = "? HtoD DtoH HtoD DtoH DtoD DtoD DtoD DtoD HtoH PtoP HtoD DtoH DtoD"
_MEMORIES = "Pageable Pinned Device Array Managed Device Managed"
_MARK, _RANGES = 34, (59, 60, 70, 71)  # Values of `eventType`.

_GPU = {
    "totalMemory": "totalGlobalMem",
    "smCount": "numSms",
    "computeMajor": "computeMajor",
    "computeMinor": "computeMinor",
}


def read_export(database: Loader, stage: Stage) -> None:
    _refuse_without_cuda(database, stage)
    stage.db.execute(f"CREATE VIEW strings AS FROM {database.load('StringIds', 'id value$')}")
    calls = database.load(f"{_CUPTI}RUNTIME", "start end globalTid correlationId nameId")
    threads = database.load("ThreadNames", "", "globalTid nameId")
    records = Records("nsight", work=_work(database, stage))
    records.calls = [
        rf"""SELECT {_TIMES}, {_THREAD}, correlationId AS correlation, name FROM {calls} LEFT JOIN (
            SELECT id, regexp_replace(value, '(_v\d+|_ptsz|_ptds)+$', '') AS name FROM strings
        ) ON id = nameId"""
    ]
    records.ranges = [_ranges(database)]
    records.overhead = _overhead(database, calls)
    records.threads = [
        f"SELECT {_THREAD}, value AS name FROM {threads} JOIN strings ON id = nameId"
    ]
    records.stated = _stated_ranks(records.ranges[0], stage)
    records.launched = _launched(database, stage)
    records.work = _name_devices(database, records.work, stage)
    start = database.load("TARGET_INFO_SESSION_START_TIME", "", "utcEpochNs")
    stage.header.base_ns = natural(scalar(stage.db, f"FROM {start}"), BASE_BITS)
    stage_records(records, stage)


def _refuse_without_cuda(database: Loader, stage: Stage) -> None:
    if "StringIds" not in database.tables:
        raise stage.refusal(
            "has a schema that DLToolkit does not know: it lacks the table StringIds, which "
            "every export of Nsight Systems has."
        )
    if not any(f"{_CUPTI}{kind}" in database.tables for kind in _ACTIVITIES):
        raise stage.refusal(
            "is an Nsight Systems capture with no CUDA activity. Either the program did not use "
            "the GPU while it was recorded, `--trace` left out `cuda`, or this nsys is older than "
            "the GPU's driver. Record with `nsys profile --trace=cuda,nvtx`."
        )


def _work(database: Loader, stage: Stage) -> list[str]:
    def word(words: str, column: str) -> str:
        listed = words.split()
        return f"coalesce({literal(listed)}[1 + least(abs({column} % 256), 99)], 'Unknown')"

    def load(kind: str, needed: str, optional: str) -> str:
        return database.load(f"{_CUPTI}{kind}", f"{_ON_DEVICE} {needed}", f"{_LINKED} {optional}")

    kernels = load("KERNEL", "demangledName", "gridX gridY gridZ")
    copies = load("MEMCPY", "copyKind", "bytes srcKind dstKind")
    graphs = load("GRAPH_TRACE", "", "graphId")
    if replays := scalar(stage.db, f"SELECT count(*) FROM {graphs}"):
        stage.warn(
            f"Replays of CUDA graphs, recorded without their kernels: {replays:,}. Each counts as "
            "one kernel that keeps the GPU busy. To see inside, record with "
            "--cuda-graph-trace=node."
        )
    size = """',"bytes":' || bytes AS details"""
    return [
        f"""SELECT {_WORK}, 'kernel' AS category, value AS name,
            ',"grid":[' || gridX || ',' || gridY || ',' || gridZ || ']' AS details
        FROM {kernels} LEFT JOIN strings ON id = demangledName""",
        f"""SELECT {_WORK}, 'gpu_memcpy' AS category, {size},
            concat('Memcpy ', {word(_DIRECTIONS, "copyKind")}, ' (', {word(_MEMORIES, "srcKind")},
                ' -> ', {word(_MEMORIES, "dstKind")}, ')') AS name
        FROM {copies}""",
        f"""SELECT {_WORK}, 'gpu_memset' AS category, 'Memset (Device)' AS name, {size}
        FROM {load("MEMSET", "", "bytes")}""",
        f"""SELECT {_WORK}, 'kernel' AS category, concat_ws(' ', 'CUDA graph', graphId) AS name
        FROM {graphs}""",
    ]


def _ranges(database: Loader) -> str:
    """A range that was still open when the capture ended has no end, and is left out."""
    events = database.load("NVTX_EVENTS", "start end globalTid", "eventType text$ textId jsonText$")
    return f"""
    SELECT start AS start_ns, coalesce("end", start) AS end_ns, {_THREAD}, jsonText AS payload,
        coalesce(nullif(text, ''), value, '') AS name
    FROM {events} LEFT JOIN strings ON id = textId
    WHERE eventType = {_MARK} OR coalesce(eventType IN {_RANGES}, true) AND "end" IS NOT NULL"""


def _overhead(database: Loader, calls: str) -> list[str]:
    """The profiler's own work, and the driver's, where it holds up a thread that uses CUDA."""
    tables = (f"{_CUPTI}OVERHEAD", "PROFILER_OVERHEAD")
    return [
        f"""SELECT {_TIMES}, {_THREAD}, value AS name
        FROM {database.load(table, "", "start end globalTid nameId")} JOIN strings ON id = nameId
        WHERE regexp_matches(value, '^(CUDA profiling|CUPTI|Driver Compiler$)| Loading$')
            AND globalTid IN (SELECT globalTid FROM {calls})"""
        for table in tables
        if table in database.tables
    ]


def _stated_ranks(ranges: str, stage: Stage) -> dict[int, ranks.Place]:
    """NCCL notes a process's rank in each communicator, and the largest is the whole job."""
    found = rows(
        stage.db,
        f"""SELECT pid, payload ->> 'Rank' AS rank, payload ->> 'No. of ranks' AS size
        FROM (SELECT pid, try_cast(payload AS JSON) AS payload, start_ns FROM ({ranges})
              WHERE name ^@ 'ncclCommInit') ORDER BY try_cast(size AS INTEGER), start_ns DESC""",
    )
    places = ((row["pid"], ranks.place_of(row["rank"], row["size"])) for row in found)
    return {pid: place for pid, place in places if place}


def _launched(database: Loader, stage: Stage) -> ranks.Place | None:
    settings = database.load("META_DATA_CAPTURE", "", "name$ value$")
    system = database.load("TARGET_INFO_SYSTEM_ENV", "", "name$ value$")
    found = rows(
        stage.db,
        rf"""SELECT unnest(regexp_extract(entry, '^({"|".join(ranks.NAMES)})="?([^"]+)"?$',
            ['name', 'value']))
        FROM (SELECT value AS entry FROM {settings} WHERE name LIKE '%ENVIRONMENT_VARIABLE'
            UNION ALL SELECT unnest(split(value, ';')) FROM {system}
            WHERE name = 'DeviceEnvironment')""",
    )
    return ranks.launched_as({row["name"]: row["value"] for row in found})


def _name_devices(database: Loader, work: list[str], stage: Stage) -> list[str]:
    """Stages the GPUs. Work has CUDA's number for one, which each process may count otherwise.

    If that gives two GPUs one number, the work is given the machine's numbers instead.
    """
    gpus = database.load("TARGET_INFO_GPU", "", f"id name$ cuDevice {' '.join(_GPU)}")
    seen = database.load("TARGET_INFO_CUDA_DEVICE", "", "pid cudaId gpuId")
    stage.db.execute(
        f"""CREATE TABLE gpu_numbers AS SELECT pid, cudaId AS device, min(gpuId) AS id
        FROM {seen} WHERE cudaId IS NOT NULL GROUP BY ALL"""
    )
    numbers = "SELECT DISTINCT device, id FROM gpu_numbers"
    if not scalar(stage.db, "SELECT count(*) FROM gpu_numbers"):
        numbers = f"SELECT cuDevice AS device, id FROM {gpus} WHERE smCount > 0"
    elif scalar(stage.db, f"SELECT count(*) > count(DISTINCT device) FROM ({numbers})"):
        numbers = "SELECT DISTINCT id AS device, id FROM gpu_numbers"
        work = [
            f"""SELECT w.* REPLACE (coalesce(id, w.device) AS device)
            FROM ({select}) w LEFT JOIN gpu_numbers USING (pid, device)"""
            for select in work
        ]
    properties = ", ".join(f"'{key}', {column}" for column, key in _GPU.items())
    stage.add_select(
        "raw_devices",
        f"""SELECT DISTINCT ON (device) device, nullif(name, '') AS name,
            json_object('name', name, {properties}) AS properties
        FROM ({numbers}) JOIN {gpus} USING (id) WHERE device IS NOT NULL ORDER BY device, id""",
    )
    return work
