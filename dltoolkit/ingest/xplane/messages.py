"""XPlane's protobuf messages, built at run time. Events and stats stay bytes, for `shred`.

Text is declared as bytes too, since a single name that is not UTF-8 would fail the whole parse.
"""

from dltoolkit.common.protos import build
from dltoolkit.common.protos import text as text

PLANES, ERRORS, WARNINGS, HOSTNAMES = 1, 2, 3, 4  # Fields of XSpace.
PLANE_LINES = 3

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


_CLASSES = build(_MESSAGES)
Plane = _CLASSES["Plane"]
Line = _CLASSES["Line"]
LineEvents = _CLASSES["LineEvents"]
