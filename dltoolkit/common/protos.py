"""Protobuf message classes, built at run time from a line of text for each."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def build(messages: dict[str, str]) -> dict[str, Any]:
    """Each field is `name number type`, with a star if it is repeated."""
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto", syntax="proto2")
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


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")
