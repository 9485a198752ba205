"""What a trace says about itself and its devices."""

from typing import Any

from google.protobuf.json_format import MessageToDict

from dltoolkit.db.database import literal
from dltoolkit.ingest.perfetto.arguments import dumps
from dltoolkit.ingest.perfetto.wire import Messages, string
from dltoolkit.ingest.stage import Stage

HEADER_FIELDS = ("trace_attributes", "gpu_info", "system_info")


def collect_metadata(packets: Messages, metadata: dict[str, Any]) -> None:
    for _, packet in packets.parsed(packets.has(*HEADER_FIELDS)):
        for attribute in packet.trace_attributes.attribute:
            is_text = attribute.HasField("string_value")
            value = string(attribute.string_value) if is_text else attribute.long_value
            metadata[string(attribute.key)] = value
        for name in ("gpu_info", "system_info"):
            if packet.HasField(name):
                metadata[name] = MessageToDict(
                    getattr(packet, name), preserving_proto_field_name=True
                )


def stage_header(metadata: dict[str, Any], stage: Stage) -> None:
    """`dltoolkit export` states the rank and the size of the job as trace attributes."""
    stage.header.metadata = metadata
    for name in ("rank", "world_size"):
        value = metadata.get(f"dltoolkit.{name}")
        if isinstance(value, int) and 0 <= value < 1 << 31:
            setattr(stage.header, name, value)
    if isinstance(info := metadata.get("gpu_info"), dict):
        stage.add_select(
            "raw_devices",
            f"""SELECT key::BIGINT AS device, value ->> 'name' AS name, value AS properties
                FROM json_each({literal(dumps(info.get("gpus", [])))}) WHERE value <> '{{}}'""",
        )
