"""Reader of XLA's XPlane format."""


def recognizes(head: bytes) -> bool:
    return False
