"""From rocprofv3's three kinds of record to staged ones, whichever file held them."""

from dltoolkit.db.database import scalar
from dltoolkit.ingest.stage import Stage
from dltoolkit.ingest.system.ranks import Place
from dltoolkit.ingest.system.records import Records, stage_records

# A grid is counted in work-items.
_GRID = " || ',' || ".join(
    f"try_cast(ceil(grid_{axis} / nullif(workgroup_{axis}, 0)) AS BIGINT)" for axis in "xyz"
)
_COMMON = "pid, start_ns, end_ns, correlation"
_IS_RANGE = "regexp_matches(coalesce(domain, ''), '^(MARKER|RCCL|OMPT|KOKKOS)')"
_IS_CALL = "regexp_matches(coalesce(domain, ''), '^(HIP|HSA|ROC)')"


def stage_rocprof(
    stage: Stage, kernels: str, copies: str, calls: str, agents: str, launched: Place | None = None
) -> None:
    """Each is a SELECT. All but `agents` have `pid`, `start_ns`, `end_ns` and `correlation`, and:

    - kernels: `name`, `device`, `stream`, and `grid_x` to `workgroup_z`;
    - copies: `direction`, `source` and `target` (devices), `stream` and `bytes`;
    - calls: `tid`, `domain` and `name`, which for a marker is its text;
    - agents, the GPUs: `device`, `name` and `units`.
    """
    records = Records("rocprofv3", launched=launched)
    records.work = [
        f"""SELECT {_COMMON}, name, device, stream, 'kernel' AS category,
            ',"grid":[' || {_GRID} || ']' AS details FROM ({kernels})""",
        f"""SELECT {_COMMON}, stream, 'gpu_memcpy' AS category, ',"bytes":' || bytes AS details,
            'Memcpy ' || regexp_replace(direction, '.*([HD])(OST|EVICE)_TO_([HD]).*', '\\1to\\3')
                AS name,
            if(direction LIKE '%DEVICE_TO_%', source, target) AS device FROM ({copies})""",
    ]
    records.calls = [f"FROM ({calls}) WHERE {_IS_CALL}"]
    records.ranges = [f"FROM ({calls}) WHERE {_IS_RANGE}"]
    stage.add_select(
        "raw_devices",
        f"""SELECT DISTINCT ON (device) device, nullif(name, '') AS name,
            json_object('name', name, 'numSms', units) AS properties
        FROM ({agents}) WHERE device IS NOT NULL ORDER BY device, name, units""",
    )
    stage_records(records, stage)
    if not scalar(stage.db, "SELECT 1 FROM raw_slices LIMIT 1"):
        raise stage.refusal(
            "is a rocprofv3 output with no kernels, copies or calls. Either the program did not "
            "use the GPU, or no tracing was asked for. Record with `rocprofv3 --runtime-trace`. "
            + " ".join(stage.warnings)
        )
