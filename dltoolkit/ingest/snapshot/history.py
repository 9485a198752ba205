"""Play a snapshot's history through, beginning with the blocks that were there before it.

Recording mostly starts once the model is built, and a long history loses its oldest events. So a
sum from zero would miss most of the peak.
"""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from dltoolkit.common.errors import TraceError
from dltoolkit.common.wording import size
from dltoolkit.db.database import Connection, exact_path, literal
from dltoolkit.ingest.snapshot import lives
from dltoolkit.ingest.snapshot.content import RESERVING, Block, Device, Snapshot
from dltoolkit.ingest.snapshot.plain_pickle import RefusedError, loads
from dltoolkit.ingest.snapshot.records import Record, State
from dltoolkit.ingest.snapshot.stacks import Origin, origins
from dltoolkit.ingest.source import Source
from dltoolkit.ingest.stage import MAX_BYTES, MAX_DUR_NS

MAX_FILE_BYTES = 2 << 30


@dataclass
class History:
    select: str  # Of `args`: each record as JSON.
    base_ns: int | None  # The wall time of its time zero.
    warnings: list[str] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)


def replay(source: Source, label: str, db: Connection, scratch: Path) -> History:
    """The records are written to the file `scratch`."""
    try:
        snapshot = _load(source)
        times = [e.time_us for d in snapshot.devices.values() for e in d.events if e.time_us]
        if times and (max(times) - min(times)) * 1000 > MAX_DUR_NS:
            raise RefusedError("is a memory snapshot that is corrupt: its times are years apart.")
        file = literal(exact_path(scratch))
        select = f"SELECT json AS args FROM read_ndjson_objects({file}, hive_partitioning = false)"
        history = History(select, min(times) * 1000 if times else None)
        known, numbers = origins(snapshot.stacks, db), itertools.count()
        with scratch.open("wb") as out:
            for index, device in sorted(snapshot.devices.items()):
                if device.events or device.reserved_bytes:
                    records = _Replay(f"cuda:{index}", device, known, numbers, history).records()
                    out.write(msgspec.json.Encoder().encode_lines(records))
            if not out.tell():
                raise RefusedError("is a memory snapshot of a process that held no GPU memory.")
    except RefusedError as error:
        raise TraceError(f"{label}: {error}") from None
    if not times and any(device.events[1:] for device in snapshot.devices.values()):
        history.warnings.append(
            "The snapshot's events have an order but no times, so they are put 1 ns apart."
        )
    return history


def _load(source: Source) -> Snapshot:
    data = source.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise RefusedError(
            f"is a memory snapshot of over {size(MAX_FILE_BYTES)}. Record a shorter history, with "
            "max_entries=100_000."
        )
    return Snapshot(loads(data), len(data))


class _Replay:
    """Of one device."""

    def __init__(
        self,
        name: str,
        device: Device,
        known: list[Origin],
        numbers: Iterator[int],
        history: History,
    ) -> None:
        self._name, self._device, self._history = name, device, history
        self._origins, self._numbers = known, numbers
        self._ts_ns = 0
        self._made: lives.Made = []
        self._frees: dict[int, Record] = {}  # By `tensor_id`, as is the next.
        self._made_before_free: dict[int, int] = {}
        self._live = {
            address: self._record("block", block.bytes, block.stack, block.role)
            for address, block in _older(device).items()
        }
        self._older = list(self._live.values())

    def records(self) -> list[Record | State]:
        device, events = self._device, self._play()
        failures = [event for event in events if event.kind == "failure"]
        for address, record in self._live.items():
            if block := device.blocks.get(address):
                record.role = record.role or block.role
        lives.set_phases(self._made)
        # The last phase was cut short, unless the failure came as the next one began.
        failed = any(
            failure.sequence > last.sequence and failure.phase in (None, last.phase)
            for failure in failures[-1:]
            for last, _ in self._made[-1:]
        )
        lives.set_roles(self._made, self._made_before_free, failed)
        ends = lives.step_ends(self._made, failed)
        for event in events:
            turn = bisect.bisect_left(ends, event.sequence)
            event.step = turn - 1 if 0 < turn < len(ends) else None
        lives.name_weight_copies(self._made, self._older)
        peak = max(events, key=lambda event: event.allocated_bytes or 0)
        for tensor in (*self._older, *(record for record, _ in self._made)):
            tensor.tensor_id, free = tensor.sequence, self._frees.get(tensor.sequence)
            tensor.live_at_peak = tensor.sequence <= peak.sequence and (
                not free or free.sequence > peak.sequence
            )
            if free:
                tensor.freed_ns, tensor.freed_step = free.ts_ns, free.step
        named = [block for block in self._older if block.source_file or block.role]
        unnamed = {b.sequence: b for b in self._older if not (b.source_file or b.role)}
        for event in events:
            event.tensor_id = None if event.tensor_id in unnamed else event.tensor_id
        earlier = self._record("earlier", sum(b.bytes for b in unnamed.values() if b.live_at_peak))
        earlier.tensor_id, earlier.live_at_peak = earlier.sequence, True
        return [*named, *events, earlier, self._state()]

    def _record(self, kind: str, count: int, stack: int = 0, role: str | None = None) -> Record:
        record = Record(kind, self._name, next(self._numbers), self._ts_ns, count)
        origin = self._origins[stack]
        record.top_op = origin.operator
        record.role = role or (origin.lasting_role if kind == "block" else None)
        if origin.source:
            record.source_file, record.source_line, record.source_function = origin.source
        return record

    def _play(self) -> list[Record]:
        device, live = self._device, self._live
        allocated = sum(block.bytes for block in self._older)
        reserved = device.reserved_bytes
        reserved -= sum(RESERVING.get(event.action, 0) * event.bytes for event in device.events)
        first = self._record("total", 0)
        first.allocated_bytes, first.reserved_bytes = allocated, reserved
        events, agrees = [first], True
        for event in device.events:
            since_ns = (event.time_us or 0) * 1000 - (self._history.base_ns or 0)
            self._ts_ns = max(self._ts_ns + 1, since_ns)  # Times tell the order, too.
            if event.action in RESERVING:
                record = self._record("total", 0)
                reserved += RESERVING[event.action] * event.bytes
            elif event.action == "oom":
                record = self._record("failure", event.bytes, event.stack)
                record.phase = self._origins[event.stack].phase
            elif (event.address in live) == (event.action == "alloc"):
                agrees = False
                continue
            elif event.action == "alloc":
                record = live[event.address] = self._record("allocation", event.bytes, event.stack)
                self._made.append((record, self._origins[event.stack]))
                allocated += event.bytes
            else:
                tensor = live.pop(event.address)
                record = self._frees[tensor.sequence] = self._record("free", tensor.bytes)
                record.tensor_id = tensor.sequence
                self._made_before_free[tensor.sequence] = len(self._made)
                allocated -= tensor.bytes
            record.allocated_bytes, record.reserved_bytes = allocated, reserved
            events.append(record)
        if any(max(e.allocated_bytes or 0, abs(e.reserved_bytes or 0)) > MAX_BYTES for e in events):
            raise RefusedError("is a memory snapshot that is corrupt: its sizes are impossible.")
        final = sum(block.bytes for block in device.blocks.values())
        if not agrees or allocated != final:
            self._history.damage.append(
                f"The history of {self._name} does not lead to its blocks: it ends with "
                f"{allocated:,} bytes, and they hold {final:,}. Events are missing or damaged, so "
                "the peak may be wrong."
            )
        return events

    def _state(self) -> State:
        device = self._device
        allocated = sum(block.bytes for block in device.blocks.values())
        return State(
            device=self._name,
            sequence=next(self._numbers),
            ts_ns=self._ts_ns,
            events=len(self._made) + len(self._frees),
            earlier_bytes=sum(block.bytes for block in self._older),
            allocated_bytes=allocated,
            reserved_bytes=device.reserved_bytes,
            rounding_bytes=device.block_bytes - allocated,
            cached_bytes=device.cached_bytes,
            stranded_bytes=device.stranded_bytes,
            largest_free_bytes=device.largest_free_bytes,
            expandable=device.expandable,
            device_free_bytes=device.device_free_bytes,
            capacity_bytes=device.capacity_bytes,
        )


def _older(device: Device) -> dict[int, Block]:
    """The blocks that the history frees without having made them, or does not mention."""
    uses = (e for e in reversed(device.events) if e.action in ("alloc", "free_completed"))
    first = {event.address: event for event in uses}
    freed = {a: Block(e.bytes, 0, None) for a, e in first.items() if e.action != "alloc"}
    return freed | {address: b for address, b in device.blocks.items() if address not in first}
