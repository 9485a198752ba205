"""Reader of XPlane, the format of XLA's profiler, which JAX and TensorFlow use."""

import re

from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import Stage

_VARINT = rb"[\x80-\xff]*[\x00-\x7f]"
# A plane's length, its id unless that is 0, and its name. In a Perfetto packet the field with
# the name's number is a message, which starts with a control character.
_FIRST_PLANE = re.compile(rb"\n%b(\x08%b)?\x12[\x01-\x7f][ -~]" % (_VARINT, _VARINT))


def recognizes(head: bytes) -> bool:
    return _FIRST_PLANE.match(head) is not None


def read(source: Source, stage: Stage) -> None:
    # Every binary file is offered to `recognizes`; only an XPlane pays for these libraries.
    from dltoolkit.ingest.xplane.space import read_space

    read_space(source, stage)
