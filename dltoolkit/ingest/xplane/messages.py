"""XPlane's protobuf messages, built at run time. Events and stats stay bytes, for `shred`.

Text is declared as bytes too, since a single name that is not UTF-8 would fail the whole parse.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PLANES, ERRORS, WARNINGS, HOSTNAMES = 1, 2, 3, 4  # Fields of XSpace.
PLANE_LINES = 3

# Each field is `name number type`, with a star if it is repeated.
_MESSAGES = {
    # A plane without its lines, and a line without its events.
    "Plane": "name 2 bytes, events 4 EventEntry*, stat_names 5 StatEntry*, stats 6 bytes*",
    "Line": "id 1 int64, name 2 bytes, timestamp_ns 3 int64, display_name 11 bytes",
    "EventEntry": "key 1 int64, value 2 EventMetadata",
    "EventMetadata": "name 2 bytes, display_name 4 bytes, stats 5 bytes*",
    "StatEntry": "key 1 int64, value 2 StatMetadata",
    "StatMetadata": "name 2 bytes",
    "LineEvents": "events 4 bytes*",
}


def build(messages: dict[str, str]) -> dict[str, Any]:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="xplane.proto", syntax="proto2")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for name, number, declared in map(str.split, fields.split(",")):
            type_ = declared.removesuffix("*")
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_OPTIONAL if type_ == declared else field.LABEL_REPEATED
            if type_ in messages:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{type_}"
            else:
                field.type = field_type.Type.Value(f"TYPE_{type_.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages
    }


_CLASSES = build(_MESSAGES)
Plane = _CLASSES["Plane"]
Line = _CLASSES["Line"]
LineEvents = _CLASSES["LineEvents"]


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")
