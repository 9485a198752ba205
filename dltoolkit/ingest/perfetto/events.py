"""The track events of a batch: what each is, and when and on which lane it happens."""

from dataclasses import dataclass

import numpy as np
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackEvent

from dltoolkit.db.arrays import Flags, Ints
from dltoolkit.ingest.perfetto.columns import Text, mapped
from dltoolkit.ingest.perfetto.sequences import Batch
from dltoolkit.ingest.perfetto.spool import Phase
from dltoolkit.ingest.perfetto.tracks import Lane, Tracks
from dltoolkit.ingest.perfetto.wire import Messages

MAX_MICROSECONDS = (1 << 63) // 1000
UNTIMED = "Events without a valid time that were left out"

_PHASES = {
    TrackEvent.TYPE_SLICE_BEGIN: Phase.BEGIN,
    TrackEvent.TYPE_SLICE_END: Phase.END,
    TrackEvent.TYPE_INSTANT: Phase.WHOLE,
    TrackEvent.TYPE_COUNTER: Phase.COUNTER,
}


@dataclass
class Events:
    messages: Messages
    position: Ints
    state: Ints
    clock: Ints
    time_ns: Ints
    dur_ns: Ints  # Negative if unknown.
    phase: Ints
    uuid: Ints
    lane: Ints
    name: Text
    category: Text

    @property
    def timed(self) -> Flags:
        return self.time_ns >= 0


def decode_events(batch: Batch, tracks: Tracks) -> Events:
    rows, messages = batch.packets.children("track_event", batch.usable)
    state = batch.state[rows]
    uuid = messages.number("track_uuid", np.array([s.track for s in batch.states])[state])

    def lane(index: int, uuid: int) -> int:
        if not uuid and (thread := batch.states[index].thread):
            return tracks.lane(Lane(pid=thread[0], tid=thread[1]))
        return tracks.lane(Lane(uuid))

    return Events(
        messages=messages,
        position=batch.first + rows,
        state=state,
        clock=batch.clock[rows],
        time_ns=batch.time_ns[rows],
        dur_ns=np.zeros(len(rows), np.int64),
        phase=mapped(lambda type_: _PHASES.get(type_, Phase.UNKNOWN), messages.number("type")),
        uuid=uuid,
        lane=mapped(lane, state, uuid),
        name=batch.text(messages, "name", "event_names", state),
        category=_categories(batch, messages, state),
    )


def nanoseconds(microseconds: Ints) -> Ints:
    """Negative where they would be, or would not fit."""
    return np.where(
        (microseconds >= 0) & (microseconds < MAX_MICROSECONDS), microseconds * 1000, -1
    )


def _categories(batch: Batch, messages: Messages, state: Ints) -> Text:
    rows, iids = messages.numbers("category_iids")
    interned = batch.interned("event_categories", state[rows], iids, np.ones(len(rows), bool))
    inline = _joined(*messages.texts("categories"), len(messages))
    return _joined(rows, interned, len(messages)).otherwise(inline)


def _joined(rows: Ints, words: Text, count: int) -> Text:
    """Each row's words, with commas between them."""
    first = np.diff(rows, prepend=-1) > 0
    heads = words[first].spread(rows[first], count)
    several: dict[int, list[str | None]] = {}
    for row, code in zip(rows[~first].tolist(), words.codes[~first].tolist(), strict=True):
        several.setdefault(row, [heads.word(heads.codes[row])]).append(words.word(code))
    joined = Text(np.arange(len(several)), [",".join(filter(None, w)) for w in several.values()])
    return joined.spread(np.array(list(several), np.int64), count).otherwise(heads)
