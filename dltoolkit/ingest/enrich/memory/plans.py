"""The buffers that XLA planned for each program, and which of them are alive at its peak."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from dltoolkit.db.database import Row
from dltoolkit.ingest.enrich.jit.fusions import source_columns
from dltoolkit.models.hlo import Instruction, Program, numpy_dtype, scopes, text

_ALLOCATE, _FREE = 0, 1  # Kinds of heap event. The third kind begins a life in a shared place.
_STATE = re.compile(r"(?i)opt_?state|optimi[sz]er|\.(mu|nu)\b")
_PARAMETER = re.compile(r"(?i)param|weight|kernel|bias")


class Plan:
    def __init__(self, program: Program, user_files: set[str]) -> None:
        self._program = program
        self._user_files = user_files
        self._logical = {buffer.id: buffer for buffer in program.buffers.logical}
        self._users: dict[int, list[Instruction]] = defaultdict(list)
        for instruction in program.by_id.values():
            for operand in set(instruction.operand_ids):
                self._users[operand].append(instruction)

    def tensors(self) -> Iterator[Row]:
        """Constants and memory of another kind than the device's own are left out."""
        at_peak: set[int] = set()
        for trace in self._program.buffers.heap_traces:
            at_peak |= self._fullest(trace.events)
        gaps = 0
        for block in self._program.buffers.allocations:
            if block.is_constant or block.is_thread_local or block.color or not block.assigned:
                continue
            if block.is_parameter or block.maybe_live_out:
                yield self._whole(block)
                continue
            live = _disjoint([b for b in block.assigned if b.id in at_peak] or block.assigned)
            gaps += block.size - sum(live.values())
            for buffer in block.assigned:
                part = "temp" if buffer.id in live else None
                yield self._row(buffer.id) | {"bytes": buffer.size, "program_part": part}
        if gaps > 0:
            yield {"origin": "gaps", "bytes": gaps, "role": "temporary", "program_part": "temp"}

    def _fullest(self, events: Any) -> set[int]:
        """The buffers alive when the heap holds most. Those that share a place count once."""
        place: dict[int, int] = {}
        holders: dict[int, int] = defaultdict(int)
        total = most = end = 0
        for number, event in enumerate(events, 1):
            if event.kind != _FREE:
                shared = event.buffer_id if event.kind == _ALLOCATE else event.share_with
                place[event.buffer_id] = place.get(shared, shared)
            if (at := place.get(event.buffer_id, -1)) in self._logical:
                was_held = holders[at] > 0
                holders[at] += -1 if event.kind == _FREE else 1
                total += ((holders[at] > 0) - was_held) * self._logical[at].size
                if total > most:
                    most, end = total, number
        begun = {event.buffer_id for event in events[:end] if event.kind != _FREE}
        return begun - {event.buffer_id for event in events[:end] if event.kind == _FREE}

    def _whole(self, block: Any) -> Row:
        """An argument or an output is held for the whole run, whatever else passes through it."""
        ids = [b.id for b in block.assigned if b.size == block.size] or [block.assigned[0].id]
        if not block.is_parameter:
            placed = (row for row in map(self._row, reversed(ids)) if row.get("source_file"))
            row = next(placed, self._row(ids[-1]))
            return row | {"bytes": block.size, "role": None, "program_part": "output"}
        given = (id_ for id_ in ids if (i := self._maker(id_)) and i.opcode == b"parameter")
        row = self._row(next(given, ids[0]))
        role = None if block.maybe_live_out else "input"
        for pattern, named in ((_PARAMETER, "parameter"), (_STATE, "optimizer state")):
            role = named if pattern.search(row.get("producer", "")) else role
        part = "alias" if block.maybe_live_out else "argument"
        return row | {"bytes": block.size, "role": role, "program_part": part}

    def _maker(self, buffer_id: int) -> Instruction | None:
        if buffer_id not in self._logical:
            return None
        at = self._logical[buffer_id].defined_at
        by_name = self._program.instructions.get(text(at.instruction_name))
        return by_name or self._program.by_id.get(at.instruction_id)

    def _row(self, buffer_id: int) -> Row:
        if not (maker := self._maker(buffer_id)):
            return {"origin": "xla"}
        shape = maker.shape
        for index in self._logical[buffer_id].defined_at.shape_index:
            shape = shape.tuple_shapes[index] if 0 <= index < len(shape.tuple_shapes) else shape
        users = self._users[maker.id]
        row: Row = {"origin": "xla", "consumers": sorted(text(user.name) for user in users)}
        if not shape.tuple_shapes:
            row |= {"shape": list(shape.dimensions), "dtype": numpy_dtype(shape)}
        if maker.opcode == b"parameter":
            return row | {"producer": text(maker.metadata.op_name) or text(maker.name)}
        # A fusion's result is that of its last part.
        parts = [*reversed(list(self._program.parts(maker))), maker]
        places = ((part, self._program.place(part, self._user_files)) for part in parts)
        last, place = next((found for found in places if found[1]), (maker, None))
        phase = self._phase(maker)
        saved = phase == "forward" and any(self._phase(user) == "backward" for user in users)
        row |= {
            "producer": text(maker.name),
            "role": "activation" if saved else "temporary",
            "phase": phase,
            "module": scopes.module(text(last.metadata.op_name)),
        }
        return row | source_columns(place, exact=True)

    def _phase(self, instruction: Instruction) -> str | None:
        parts = (instruction, *self._program.parts(instruction))
        phases = {scopes.phase(text(part.metadata.op_name)) for part in parts}
        return next((phase for phase in ("backward", "forward") if phase in phases), None)


def _disjoint(buffers: Iterable[Any]) -> dict[int, int]:
    """The sizes, by id, of buffers that do not overlap in their block."""
    chosen, end = {}, 0
    for buffer in sorted(buffers, key=lambda b: (b.offset, -b.size)):
        if buffer.offset >= end:
            chosen[buffer.id], end = buffer.size, buffer.offset + buffer.size
    return chosen
