"""AMD's rocprofv3, as it writes Perfetto traces. It knows no operators, steps or Python frames."""

import json

from dltoolkit.db.database import literal, scalar
from dltoolkit.ingest.dialects import kernels
from dltoolkit.ingest.dialects.base import Dialect
from dltoolkit.ingest.dialects.user_code import STEP_NAME
from dltoolkit.ingest.stage import Stage

_KINDS = {
    "kernel_dispatch": "kernel",
    "memory_copy": "copy",
    "hip_api": "runtime",
    "hsa_api": "runtime",
    "marker_api": "annotation",
    "rccl_api": "annotation",
}
_ARGS = {
    "corr_id": "BIGINT",
    "stream_ID": "BIGINT",
    "queue": "BIGINT",
    "copy_bytes": "BIGINT",
    "agent": "VARCHAR",
    "src_agent": "VARCHAR",
    "dst_agent": "VARCHAR",
    "rank": "INTEGER",  # In an export of several ranks.
}


def _matches(stage: Stage) -> bool:
    select = f"SELECT 1 FROM raw_slices WHERE category IN {literal(list(_KINDS))} LIMIT 1"
    return scalar(stage.db, select) is not None


def _fields(stage: Stage) -> str:
    kinds = " ".join(f"WHEN '{category}' THEN '{kind}'" for category, kind in _KINDS.items())
    # An agent is written as `Agent-2`, `GPU-0` or a bare number. A copy runs on the one that is
    # not the host.
    return rf"""
    SELECT event_id, pid, tid, name, start_ns, dur_ns, a.rank,
        CASE category {kinds} ELSE 'other' END AS kind,
        nullif(a.corr_id, 0) AS correlation, a.copy_bytes AS bytes,
        coalesce(a.stream_ID, a.queue, tid) AS stream,
        coalesce(try_cast(regexp_extract(
            coalesce(a.agent, if(name LIKE '%DEVICE_TO_HOST', a.src_agent, a.dst_agent)),
            '\d+$') AS BIGINT), 0) AS device
    FROM (SELECT *, json_transform(args, {literal(json.dumps(_ARGS))}) AS a FROM raw_slices)"""


def _labels(stage: Stage) -> str:
    return rf"""
    SELECT label_id,
        CASE WHEN kind <> 'runtime' THEN NULL
            WHEN name LIKE '%Synchronize%' THEN 'sync'
            WHEN name LIKE '%Memcpy%' THEN if(name LIKE '%Async%', 'copy', 'blocking_copy')
            WHEN regexp_matches(name, 'Launch(Cooperative)?Kernel|GraphLaunch') THEN 'launch'
            WHEN regexp_matches(name, '^hip\w*(Malloc|Free|HostAlloc)')
                AND name NOT LIKE '%Async%' THEN 'alloc'
        END AS call,
        kind = 'kernel' AND {kernels.COMMUNICATION} AS communication,
        if(kind = 'annotation' AND regexp_matches(name, {literal(STEP_NAME)}), 'turn',
            {kernels.CLUE}) AS clue,
        CASE WHEN kind <> 'copy' THEN NULL
            WHEN name LIKE '%HOST_TO_DEVICE' THEN 'HtoD'
            WHEN name LIKE '%DEVICE_TO_HOST' THEN 'DtoH'
            WHEN name LIKE '%DEVICE_TO_DEVICE' THEN 'DtoD'
        END AS direction
    FROM names"""


ROCPROF = Dialect("rocprofv3", _matches, _fields, _labels)
