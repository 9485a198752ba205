"""The keys beside `traceEvents`."""

import json
from typing import Any

from dltoolkit.db.database import literal
from dltoolkit.ingest.stage import BASE_BITS, Header, Stage, natural


def read_header(metadata: dict[str, Any], stage: Stage) -> None:
    distributed = metadata.get("distributedInfo")
    if not isinstance(distributed, dict):
        distributed = {}
    stage.header = Header(
        rank=natural(distributed.get("rank"), bits=31),
        world_size=natural(distributed.get("world_size"), bits=31),
        base_ns=natural(metadata.get("baseTimeNanoseconds"), bits=BASE_BITS),
        metadata=metadata,
    )
    devices = metadata.get("deviceProperties", metadata.get("computeProperties"))
    if isinstance(devices, list):
        stage.add_select(
            "raw_devices",
            f"""SELECT coalesce(try_cast(value ->> 'id' AS BIGINT), key::BIGINT) AS device,
                    nullif(trim(value ->> 'name'), '') AS name, value AS properties
                FROM json_each({literal(json.dumps(devices))})""",
        )
