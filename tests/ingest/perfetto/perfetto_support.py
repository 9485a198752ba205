"""Build small traces with the `perfetto` package's protos, and read back what the tables hold."""

from collections import Counter

from google.protobuf import text_format
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

_SELECTS = {
    "slices": "SELECT name, start_ns, coalesce(dur_ns, -1) FROM events",
    "counters": "SELECT name, ts_ns, value FROM counters",
    "flows": """SELECT a.name, a.start_ns, b.name AS b_name, b.start_ns AS b_ns FROM flows f
        JOIN events a ON a.event_id = from_id AND a.trace_id = f.trace_id
        JOIN events b ON b.event_id = to_id AND b.trace_id = f.trace_id""",
}


def contents(run):
    return {table: Counter(run.sql(select).rows()) for table, select in _SELECTS.items()}


def encode(*packets):
    """A trace of packets in protobuf's text format."""
    text = "".join(f"packet {{ {packet} }}" for packet in packets)
    return text_format.Parse(text, Trace()).SerializeToString()


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content
