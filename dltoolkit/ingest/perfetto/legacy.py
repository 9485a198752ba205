"""Track events that carry Chrome's JSON format: phase letters, microseconds and async ids."""

import zlib

import numpy as np
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackEvent

from dltoolkit.db.arrays import Ints
from dltoolkit.ingest.perfetto.columns import mapped
from dltoolkit.ingest.perfetto.events import Events, nanoseconds
from dltoolkit.ingest.perfetto.sequences import Batch
from dltoolkit.ingest.perfetto.spool import Phase, Role, Scope, Spool
from dltoolkit.ingest.perfetto.tracks import Lane, Tracks
from dltoolkit.ingest.perfetto.wire import Messages

MONOTONIC = 3  # The clock of times in microseconds.

_Legacy = TrackEvent.LegacyEvent
_LETTERS = {Phase.BEGIN: b"BbS", Phase.END: b"EeF", Phase.WHOLE: b"XiIRnTp", Phase.ARROW: b"stf"}
_PHASES = {letter: phase for phase, letters in _LETTERS.items() for letter in letters}
_ASYNC_BY_ID, _ASYNC_BY_NAME = list(b"ben"), list(b"STpF")
_ARROW_ROLES = {ord("s"): Role.START, ord("t"): Role.STEP}
_BIND_ROLES = {
    _Legacy.FLOW_OUT: Role.START,
    _Legacy.FLOW_INOUT: Role.STEP,
    _Legacy.FLOW_IN: Role.JOIN,
}


def apply_legacy(batch: Batch, events: Events, tracks: Tracks, spool: Spool) -> None:
    """Correct the events by their legacy fields, and spool the flows among those."""
    rows, microseconds = delta_or_absolute(
        batch, events, "timestamp_delta_us", "timestamp_absolute_us"
    )
    events.time_ns[rows], events.clock[rows] = nanoseconds(microseconds), MONOTONIC

    rows, legacy = events.messages.children("legacy_event")
    if not len(rows):
        return
    letter = legacy.number("phase")
    lettered = mapped(lambda code: _PHASES.get(code, Phase.UNKNOWN), letter)
    events.phase[rows] = np.where(letter == 0, events.phase[rows], lettered)
    events.dur_ns[rows] = nanoseconds(legacy.number("duration_us", -1)) * (letter == ord("X"))
    iids = legacy.number("name_iid")
    names = batch.interned("event_names", events.state[rows], iids, iids != 0)
    events.name = events.name.otherwise(names.spread(rows, len(events.messages)))
    ids = legacy.number("unscoped_id", legacy.number("global_id", legacy.number("local_id")))
    _move(batch, events, tracks, rows, legacy, ids)
    _spool_flows(events, spool, rows, legacy, ids)


def delta_or_absolute(batch: Batch, events: Events, delta: str, absolute: str) -> tuple[Ints, Ints]:
    """The rows that have a value in either form, and that value."""
    messages = events.messages
    values = messages.number(absolute)
    rows = np.flatnonzero(messages.has(delta))
    values[rows] = batch.accumulate(delta, events.state[rows], messages.number(delta)[rows])
    rows = np.flatnonzero(messages.has(delta, absolute))
    return rows, values[rows]


def _move(
    batch: Batch, events: Events, tracks: Tracks, rows: Ints, legacy: Messages, ids: Ints
) -> None:
    """Put the events that name a thread, a wider scope or an async id on that lane."""
    letter, id_scope = legacy.number("phase"), legacy.text("id_scope")
    state, uuid = events.state[rows], events.uuid[rows]

    def process(index: int, uuid: int) -> int:
        pid = tracks.pid(uuid) if uuid else None
        return (batch.states[index].thread or (0, 0))[0] if pid is None else pid

    def async_lane(pid: int, id_: int, scope: int, category: int, name: int) -> int:
        key = (id_, id_scope.word(scope), events.category.word(category), events.name.word(name))
        return tracks.lane(Lane(pid=pid, key=key, name=key[3] or key[2]))

    pid = legacy.number("pid_override", mapped(process, state, uuid))
    at = legacy.has("tid_override")
    events.lane[rows[at]] = mapped(
        lambda pid, tid: tracks.lane(Lane(pid=pid, tid=tid)),
        pid[at],
        legacy.number("tid_override")[at],
    )
    scope = legacy.number("instant_event_scope")
    at = np.isin(scope, (_Legacy.SCOPE_GLOBAL, _Legacy.SCOPE_PROCESS)) & np.isin(
        letter, list(b"iI")
    )
    owner = pid * (scope == _Legacy.SCOPE_PROCESS)
    events.lane[rows[at]] = mapped(lambda pid: tracks.lane(Lane(pid=pid)), owner[at])

    by_name = np.isin(letter, _ASYNC_BY_NAME)
    at = by_name | np.isin(letter, _ASYNC_BY_ID)
    owner = pid * (legacy.has("local_id") | by_name & legacy.has("unscoped_id"))
    name = np.where(by_name, events.name.codes[rows], -1)
    columns = (owner, ids, id_scope.codes, events.category.codes[rows], name)
    events.lane[rows[at]] = mapped(async_lane, *(column[at] for column in columns))


def _spool_flows(events: Events, spool: Spool, rows: Ints, legacy: Messages, ids: Ints) -> None:
    position = events.position[rows]
    role = mapped(lambda direction: _BIND_ROLES.get(direction, 0), legacy.number("flow_direction"))
    at = (role != 0) & legacy.has("bind_id")
    bind_id = legacy.number("bind_id")[at]
    spool.add("points", position=position[at], scope=Scope.BIND_ID, id=bind_id, role=role[at])

    def arrow_role(letter: int, enclosing: int) -> int:
        return _ARROW_ROLES.get(letter, Role.FINISH if enclosing else Role.FINISH_AT_NEXT)

    def scope(category: int, name: int) -> int:
        """An arrow's id holds only among those of its category and name."""
        words = (events.category.word(category), events.name.word(name))
        return zlib.crc32(ascii(words).encode()) << 8 | Scope.ARROW

    at = events.phase[rows] == Phase.ARROW
    spool.add(
        "points",
        position=position[at],
        scope=mapped(scope, events.category.codes[rows[at]], events.name.codes[rows[at]]),
        id=ids[at],
        role=mapped(arrow_role, legacy.number("phase")[at], legacy.number("bind_to_enclosing")[at]),
    )
