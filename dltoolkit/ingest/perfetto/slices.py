"""Spool the track events that are slices, with their arguments and flow ids."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from google.protobuf import json_format
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackEvent

from dltoolkit.db.arrays import to_arrow
from dltoolkit.ingest.perfetto.arguments import Members, annotations, dumps, objects, unsigned
from dltoolkit.ingest.perfetto.columns import Text, signed
from dltoolkit.ingest.perfetto.events import UNTIMED, Events
from dltoolkit.ingest.perfetto.sequences import Batch
from dltoolkit.ingest.perfetto.spool import Phase, Role, Scope, Spool

GPU_CORRELATION, GPU_API = 3000, 3001  # Extensions of TrackEvent that the package lacks.

_GPU_ROLES = {1: Role.SUBMITS, 2: Role.AWAITS}  # By field of the correlation.
_FLOW_ROLES = {
    "flow_ids": Role.STEP,
    "flow_ids_old": Role.STEP,
    "terminating_flow_ids": Role.FINISH,
    "terminating_flow_ids_old": Role.FINISH,
}
_TYPED_ARGUMENTS = [
    field.name
    for field in TrackEvent.DESCRIPTOR.fields
    if field.message_type and field.name not in ("debug_annotations", "legacy_event")
]
# Ids in typed arguments, with the key and the table of what each stands for.
_REFERENCES = {
    "source_location_iid": ("source_location", "source_locations"),
    "posted_from_iid": ("posted_from", "source_locations"),
    "body_iid": ("body", "log_message_body"),
    "callstack_iid": ("callstack", "callstacks"),
}


def spool_slices(batch: Batch, events: Events, spool: Spool) -> None:
    messages = events.messages
    _count_unknown(batch, events)
    known = events.phase != Phase.UNKNOWN
    batch.losses.lose(UNTIMED, np.sum(known & ~events.timed))
    rows = np.flatnonzero(known & events.timed & (events.phase != Phase.COUNTER))
    args = objects(len(messages), _arguments(batch, events))
    spool.add(
        "records",
        position=events.position[rows],
        lane=events.lane[rows],
        clock=events.clock[rows],
        ts=events.time_ns[rows],
        phase=events.phase[rows],
        dur_ns=events.dur_ns[rows],
        name=events.name[rows].dictionary(),
        category=events.category[rows].dictionary(),
        args=args if len(rows) == len(args) else args.take(to_arrow(rows)),
    )
    for field, role in _FLOW_ROLES.items():
        at, ids = messages.numbers(field)
        position = events.position[at]
        spool.add("points", position=position, scope=Scope.TRACK_EVENT, id=ids, role=role)
    owners, correlations = messages.children(GPU_CORRELATION)
    for number, role in _GPU_ROLES.items():
        at, ids = correlations.numbers(number)
        position = events.position[owners[at]]
        spool.add("points", position=position, scope=Scope.GPU, id=ids, role=role)


def _count_unknown(batch: Batch, events: Events) -> None:
    messages = events.messages
    known = {*TrackEvent.DESCRIPTOR.fields_by_number, GPU_CORRELATION, GPU_API}
    for number in messages.field_numbers - known:
        batch.losses.unknown[f"track_event field {number}"] += len(messages.rows_with(number))
    if count := np.sum((events.phase == Phase.UNKNOWN) & messages.has("type", "legacy_event")):
        batch.losses.unknown["track events of another type or phase"] += int(count)


def _arguments(batch: Batch, events: Events) -> Iterator[Members]:
    messages, state = events.messages, events.state
    yield annotations(batch, messages, "debug_annotations", state)
    rows, ids = messages.numbers("correlation_id")
    yield Members.named("correlation_id", (rows, unsigned(ids)))
    text = batch.text(messages, "correlation_id_str", "correlation_id_str", state).map(dumps)
    rows = np.flatnonzero(text.present)
    yield Members.named("correlation_id", (rows, text[rows].plain()))

    for field in ("source_location_iid", "callstack_iid"):
        rows, ids = messages.numbers(field)
        values = Text.mapped(
            lambda index, iid, field=field: dumps(
                _resolve(batch.states[index].interned, field, iid)
            ),
            state[rows],
            ids,
        )
        yield Members.named(_REFERENCES[field][0], (rows, values.plain()))
    present = {TrackEvent.DESCRIPTOR.fields_by_number.get(n) for n in messages.field_numbers}
    for field in _TYPED_ARGUMENTS:
        if TrackEvent.DESCRIPTOR.fields_by_name[field] in present:
            yield _typed(batch, events, field)


def _typed(batch: Batch, events: Events, field: str) -> Members:
    rows, written = events.messages.converted(field, lambda message: dumps(_as_dict(message)))

    def resolved(index: int, code: int) -> str:
        value = msgspec.json.decode(written.word(code) or "{}")
        for key in _REFERENCES.keys() & value.keys():
            iid = signed(int(value.pop(key)))
            value[_REFERENCES[key][0]] = _resolve(batch.states[index].interned, key, iid)
        return dumps(value)

    values = Text.mapped(resolved, events.state[rows], written.codes)
    return Members.named(field, (rows, values.plain()))


def _resolve(interned: dict[str, dict[int, Any]], key: str, iid: int) -> object:
    entry = interned[_REFERENCES[key][1]].get(iid)
    if entry is None or isinstance(entry, str):
        return entry
    if key == "callstack_iid":  # Written as an inline call stack is.
        frames = [interned["frames"].get(signed(frame)) for frame in entry.frame_ids]
        names = [f and interned["function_names"].get(signed(f.function_name_id)) for f in frames]
        return {"frames": [{"function_name": name} for name in names]}
    return {name: value for name, value in _as_dict(entry).items() if name != "iid"}


def _as_dict(message: Any) -> dict[str, Any]:
    found: dict[str, Any] = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return found
