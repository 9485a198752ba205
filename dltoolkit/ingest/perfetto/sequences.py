"""The state that a writer's earlier packets set up for its later ones."""

import contextlib
import copy
import itertools
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from dltoolkit.db.arrays import Flags, Ints
from dltoolkit.ingest.perfetto.clocks import BOOTTIME, Clocks, SequenceClock
from dltoolkit.ingest.perfetto.columns import Text, groups, signed
from dltoolkit.ingest.perfetto.losses import MALFORMED, Losses
from dltoolkit.ingest.perfetto.tracks import Tracks
from dltoolkit.ingest.perfetto.wire import Messages, string

CLEARED, NEEDS_STATE = 1, 2  # Bits of `sequence_flags`.
UNDEFINED = "Names whose definition is not in the file"
EVENT_FIELDS = ("track_event", "gpu_render_stage_event", "gpu_counter_event")
STATE_FIELDS = (
    "interned_data",
    "trace_packet_defaults",
    "clock_snapshot",
    "track_descriptor",
    "thread_descriptor",
    "process_descriptor",
)

# Interned tables of text, with the field that holds it. Other tables keep their messages.
_TEXT_TABLES = {
    "event_categories": "name",
    "event_names": "name",
    "debug_annotation_names": "name",
    "debug_annotation_string_values": "str",
    "correlation_id_str": "str",
    "function_names": "str",
    "log_message_body": "body",
}
# The package lacks the GPU extensions. An entry's field 1 is its id, and the last of the others
# that it has is its text: a kernel's demangled name is preferred.
_EXTENSION_TABLES = {1000: ("compute_kernels", (2, 3)), 1001: ("compute_arg_names", (2,))}


@dataclass(frozen=True)
class State:
    """A sequence between two changes. Its dictionaries last until the sequence is cleared."""

    interned: dict[str, dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    totals: dict[int | str, Any] = field(default_factory=dict)  # Of values written as deltas.
    clocks: dict[int, SequenceClock] = field(default_factory=dict)
    clock_id: int = BOOTTIME
    track: int = 0
    counter_tracks: tuple[int, ...] = ()
    double_counter_tracks: tuple[int, ...] = ()
    thread: tuple[int, int] | None = None
    lost: bool = False  # Packets were dropped, so the above may be wrong.


@dataclass(frozen=True)
class Batch:
    """Packets, and for each its state and its time."""

    packets: Messages
    first: int  # How many packets the file has before these.
    states: list[State]
    state: Ints  # An index in `states`.
    usable: Flags
    clock: Ints
    time_ns: Ints  # On that clock; negative if the packet has none.
    losses: Losses

    def interned(self, table: str, state: Ints, iids: Ints, present: Flags) -> Text:
        """The text that these ids stand for, each in its state."""
        rows = np.flatnonzero(present)
        found = Text.mapped(
            lambda index, iid: self.states[index].interned[table].get(iid), state[rows], iids[rows]
        )
        self.losses.lose(UNDEFINED, np.sum(~found.present))
        return found.spread(rows, len(present))

    def text(self, messages: Messages, name: str, table: str, state: Ints) -> Text:
        """A field that is either inline as `name` or interned as `name_iid`."""
        inline = messages.text(name)
        if not (by_id := messages.has(f"{name}_iid") & ~inline.present).any():
            return inline
        return inline.otherwise(self.interned(table, state, messages.number(f"{name}_iid"), by_id))

    def accumulate(self, key: int | str, state: Ints, deltas: Any) -> Any:
        """The running totals of deltas in file order."""
        totals = np.empty_like(deltas)
        for (index,), rows in groups(state):
            kept = self.states[index].totals
            totals[rows] = deltas[rows].cumsum() + kept.get(key, 0)
            kept[key] = totals[rows[-1]]
        return totals


class Sequences:
    """Follows every sequence through the batches of a file."""

    def __init__(self, tracks: Tracks, clocks: Clocks, losses: Losses) -> None:
        self._tracks = tracks
        self._clocks = clocks
        self._losses = losses
        self._current: dict[int, State] = {}
        self._count = 0
        self.stage_names: set[str] = set()

    def follow(self, packets: Messages) -> Batch:
        sequence = packets.number("trusted_packet_sequence_id")
        flags = packets.number("sequence_flags")
        cleared = (flags & CLEARED | packets.number("incremental_state_cleared")) != 0
        dropped = packets.number("previous_packet_dropped") != 0
        changes = dict(packets.parsed(cleared | dropped | packets.has(*STATE_FIELDS)))
        changed = np.zeros(len(packets), bool)
        changed[list(changes)] = True

        states: list[State] = []
        index = np.empty(len(packets), np.int64)
        for (number,), rows in groups(sequence):
            # The service marks a sequence's first packet as following a loss.
            gaps = dropped[rows][0 if number in self._current else 1 :]
            self._losses.lose("Places where the recorder dropped packets", gaps.sum())
            index[rows] = len(states) + changed[rows].cumsum()
            states.append(self._current.get(number) or State())
            for row in rows[changed[rows]].tolist():
                states.append(self._apply(states[-1], changes[row], cleared[row], dropped[row]))
            self._current[number] = states[-1]
        states, index = _without_repeats(states, index)

        usable = ~(np.array([state.lost for state in states])[index] & (flags & NEEDS_STATE != 0))
        self._losses.lose("Packets that depend on dropped ones and were left out", np.sum(~usable))
        clock, time_ns = self._times(packets, states, index, usable)
        several = usable & (packets.count(*EVENT_FIELDS) > 1)  # An event's id is its packet's.
        self._losses.lose(MALFORMED, several.sum())
        usable &= ~several
        first, self._count = self._count, self._count + len(packets)
        return Batch(packets, first, states, index, usable, clock, time_ns, self._losses)

    def _apply(self, state: State, packet: Any, cleared: bool, dropped: bool) -> State:
        if cleared:
            state = State(clocks=state.clocks, thread=state.thread)
        elif dropped:
            state = replace(state, lost=True)
        if state.lost and packet.sequence_flags & NEEDS_STATE:
            return state
        if packet.HasField("interned_data"):
            _intern(packet.interned_data, state.interned)
            self.stage_names |= {spec.name for spec in packet.interned_data.gpu_specifications}
        if packet.HasField("trace_packet_defaults"):
            events = packet.trace_packet_defaults.track_event_defaults
            state = replace(
                state,
                clock_id=packet.trace_packet_defaults.timestamp_clock_id or BOOTTIME,
                track=signed(events.track_uuid),
                counter_tracks=tuple(map(signed, events.extra_counter_track_uuids)),
                double_counter_tracks=tuple(map(signed, events.extra_double_counter_track_uuids)),
            )
        if packet.HasField("clock_snapshot") and (own := self._clocks.add(packet.clock_snapshot)):
            state = replace(state, clocks=state.clocks | own)
        if packet.HasField("process_descriptor"):
            self._tracks.name_process(packet.process_descriptor)
        if packet.HasField("track_descriptor"):
            self._tracks.describe(packet.track_descriptor)
            if packet.track_descriptor.HasField("thread"):
                state = replace(state, thread=self._tracks.thread(packet.track_descriptor.thread))
        if packet.HasField("thread_descriptor"):
            thread = packet.thread_descriptor
            references = {
                "timestamp_delta_us": thread.reference_timestamp_us,
                "thread_time_delta_us": thread.reference_thread_time_us,
                "thread_instruction_count_delta": thread.reference_thread_instruction_count,
            }
            totals = state.totals | references
            state = replace(state, thread=self._tracks.thread(thread), totals=totals)
        return state

    def _times(
        self, packets: Messages, states: list[State], index: Ints, usable: Flags
    ) -> tuple[Ints, Ints]:
        default = np.array([state.clock_id for state in states])[index]
        clock = packets.number("timestamp_clock_id", default)
        clock = np.where(clock == 0, default, clock)
        time_ns = packets.number("timestamp", -1)
        timed = np.flatnonzero(packets.has("timestamp") & usable & ~packets.has("clock_snapshot"))
        for (state, number), some in groups(index[timed], clock[timed]):
            rows = timed[some]
            if own := states[state].clocks.get(number):
                clock[rows], time_ns[rows] = own.shared_id, own.convert(time_ns[rows])
            else:
                time_ns[rows] *= self._clocks.units_ns.get(number, 1)
        return clock, time_ns


def _without_repeats(states: list[State], index: Ints) -> tuple[list[State], Ints]:
    """Most changes only add interned entries, and leave the state the same object."""
    new = np.array([True, *(a is not b for a, b in itertools.pairwise(states))])
    return [states[row] for row in np.flatnonzero(new)], (new.cumsum() - 1)[index]


def _intern(data: Any, tables: dict[str, dict[int, Any]]) -> None:
    """An id keeps its first meaning until the sequence is cleared."""
    for described, entries in data.ListFields():
        if "iid" not in described.message_type.fields_by_name:
            continue
        text = _TEXT_TABLES.get(described.name)
        for entry in entries:
            # A copy, since a part of a packet would keep all of it alive.
            value = string(getattr(entry, text)) if text else copy.copy(entry)
            tables[described.name].setdefault(signed(entry.iid), value)
    for extension in UnknownFieldSet(data):
        if extension.field_number in _EXTENSION_TABLES and isinstance(extension.data, bytes):
            table, numbers = _EXTENSION_TABLES[extension.field_number]
            with contextlib.suppress(DecodeError):  # Each use of the entry is reported.
                fields = UnknownFieldSet(Empty.FromString(extension.data))
                entry = {one.field_number: one.data for one in fields}
                texts = [entry[n] for n in numbers if isinstance(entry.get(n), bytes)]
                if texts and isinstance(entry.get(1), int):
                    tables[table].setdefault(signed(entry[1]), string(texts[-1]))
