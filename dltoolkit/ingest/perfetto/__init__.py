"""Reader of Perfetto's protobuf format."""


def recognizes(head: bytes) -> bool:
    return False
