"""What the planes say besides their events: the job, its devices and its compiled programs."""

import re
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from dltoolkit.db.arrays import strings, to_arrow
from dltoolkit.db.database import literal
from dltoolkit.ingest.stage import BASE_BITS, Header, Stage, natural
from dltoolkit.ingest.xplane import messages
from dltoolkit.ingest.xplane.layout import Layout
from dltoolkit.ingest.xplane.metadata import Metadata
from dltoolkit.ingest.xplane.shred import binary
from dltoolkit.ingest.xplane.stats import find_bytes

ENVIRONMENT = "Task Environment"
PROGRAMS = "/host:metadata"
_TEXTS = {"hostnames": messages.HOSTNAMES, "errors": messages.ERRORS, "warnings": messages.WARNINGS}


def make_header(layout: Layout, properties: dict[str, dict[str, Any]]) -> Header:
    """`properties` are the stats of each plane, by its name."""
    base_ns = natural(properties.get(ENVIRONMENT, {}).get("profile_start_time"), bits=BASE_BITS)
    origins = (line.timestamp_ns for plane in layout.planes for line in plane.lines)
    if base_ns and max(origins, default=0) >= base_ns:
        base_ns = 0  # The lines are on the wall clock already.
    job = properties.get(PROGRAMS, {})
    texts = {name: layout.texts.get(number, []) for name, number in _TEXTS.items()}
    return Header(
        rank=natural(job.get("process_index"), bits=31),
        world_size=natural(job.get("process_count"), bits=31),
        base_ns=base_ns,
        metadata=texts | {"planes": properties},
    )


def stage_devices(properties: dict[str, dict[str, Any]], stage: Stage) -> None:
    rows = []
    for plane, stats in properties.items():
        if match := re.fullmatch(r"/device:[GT]PU:([0-9]{1,9})", plane):
            name = str(stats.get("gpu_device_name") or stats.get("device_type_string") or "")
            values = (int(match[1]), name.strip() or None, msgspec.json.encode(stats).decode())
            rows.append(f"({', '.join(map(literal, values))})")
    if rows:
        stage.add_select(
            "raw_devices", f"FROM (VALUES {', '.join(rows)}) devices(device, name, properties)"
        )


def programs(metadata: Metadata) -> pa.RecordBatch | None:
    """The rows of `raw_hlo_modules`. A program is named `jit_loss(8)`, where 8 is its id."""
    ids, names, protos = [], [], []
    for key, name, records in zip(
        metadata.event_ids.tolist(), metadata.event_names, metadata.event_stats, strict=True
    ):
        if (proto := find_bytes(records, metadata.words, "Hlo Proto")) is not None:
            numbered = re.fullmatch(r"(.*)\((-?[0-9]{1,20})\)", name)
            ids.append((int(numbered[2]) if numbered else key) % (1 << 64))
            names.append(numbered[1] if numbered else name)
            protos.append(proto)
    columns = [to_arrow(np.array(ids, np.uint64)), strings(names), binary(protos)]
    return pa.record_batch(columns, ["program_id", "name", "proto"]) if ids else None
