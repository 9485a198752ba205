"""Write Perfetto packets, with the `perfetto` package's protos."""

from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import msgspec
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent

FLUSH_PACKETS = 5000
SEQUENCE = 1

_NEEDS_STATE = TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
_INT64 = range(-(1 << 63), 1 << 63)


class Packets:
    """`shift_ns` is added to every time, since the format has no negative ones."""

    def __init__(self, file: BinaryIO, shift_ns: int) -> None:
        self._file = file
        self._shift_ns = shift_ns
        self._trace = Trace()
        self._packets = self._trace.packet
        self._names = _Interned(self, "event_names")
        self._categories = _Interned(self, "event_categories")
        self._keys = _Interned(self, "debug_annotation_names")
        self.add().sequence_flags = TracePacket.SEQ_INCREMENTAL_STATE_CLEARED

    def add(self) -> Any:
        return self._packets.add(trusted_packet_sequence_id=SEQUENCE)

    def flush(self) -> None:
        self._file.write(self._trace.SerializeToString())
        self._trace = Trace()
        self._packets = self._trace.packet

    def begin(
        self,
        track: int,
        time_ns: int,
        name: str | None,
        category: str | None,
        args: Mapping[str, object],
        flow_ids: Iterable[int] | None,
        instant: bool,
    ) -> None:
        # A new name's definition is a packet of its own, which must come first.
        name_iid = None if name is None else self._names[name]
        category_iid = self._categories[category] if category else None
        keys = [self._keys[key] for key in args]
        type_ = TrackEvent.TYPE_INSTANT if instant else TrackEvent.TYPE_SLICE_BEGIN
        event = self._event(track, time_ns, type_)
        if name_iid:
            event.name_iid = name_iid
        if category_iid:
            event.category_iids.append(category_iid)
        if flow_ids:
            event.flow_ids.extend(flow_ids)
        if keys:
            annotate = event.debug_annotations.add
            for key, value in zip(keys, args.values(), strict=True):
                if type(value) is int and value in _INT64:
                    annotate(name_iid=key, int_value=value)
                elif type(value) is str:
                    annotate(name_iid=key, string_value=value)
                elif type(value) is float:
                    annotate(name_iid=key, double_value=value)
                elif type(value) is bool:
                    annotate(name_iid=key, bool_value=value)
                else:  # Nested annotations could not tell an empty list from no value.
                    annotate(name_iid=key, legacy_json_value=msgspec.json.encode(value))

    def end(self, track: int, time_ns: int) -> None:
        self._event(track, time_ns, TrackEvent.TYPE_SLICE_END)

    def sample(self, track: int, time_ns: int, value: float) -> None:
        self._event(track, time_ns, TrackEvent.TYPE_COUNTER).double_counter_value = value

    def _event(self, track: int, time_ns: int, type_: int) -> Any:
        if len(self._packets) >= FLUSH_PACKETS:
            self.flush()
        packet = self._packets.add()
        packet.trusted_packet_sequence_id, packet.sequence_flags = SEQUENCE, _NEEDS_STATE
        packet.timestamp = time_ns + self._shift_ns
        event = packet.track_event
        event.type, event.track_uuid = type_, track
        return event


class _Interned(dict[str, int]):
    """The ids of one table, each defined in the file when it is first asked for."""

    def __init__(self, packets: Packets, table: str) -> None:
        self._packets = packets
        self._table = table

    def __missing__(self, name: str) -> int:
        self[name] = iid = len(self) + 1
        getattr(self._packets.add().interned_data, self._table).add(iid=iid, name=name)
        return iid
