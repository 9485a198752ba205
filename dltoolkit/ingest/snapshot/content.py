"""The fields of a snapshot that are used, with their types checked.

Whatever is not named here goes no further: the allocator's settings from the environment, the
user's metadata, and the text of annotations.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dltoolkit.ingest.snapshot.plain_pickle import RefusedError
from dltoolkit.ingest.stage import MAX_BYTES

MAX_DEVICES = 1024
MAX_TIME_US = 1 << 52
ROLES = ("parameter", "gradient", "optimizer state")
RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}


class Frame(NamedTuple):
    file: str
    line: int
    name: str


class Event(NamedTuple):
    action: str
    address: int
    bytes: int
    stack: int  # Its place in `Snapshot.stacks`.
    time_us: int | None


class Block(NamedTuple):
    bytes: int  # As requested, like the sizes of events.
    stack: int
    role: str | None  # Only `dltoolkit record` writes one.


@dataclass
class Device:
    events: list[Event] = field(default_factory=list)
    blocks: dict[int, Block] = field(default_factory=dict)  # The live ones, by address.
    reserved_bytes: int = 0
    block_bytes: int = 0
    cached_bytes: int = 0
    stranded_bytes: int = 0
    largest_free_bytes: int = 0
    expandable: bool = False
    device_free_bytes: int | None = None
    capacity_bytes: int | None = None


class Snapshot:
    def __init__(self, top: Any, file_bytes: int) -> None:
        self.devices: defaultdict[int, Device] = defaultdict(Device)
        self.stacks: list[tuple[Frame, ...]] = [()]  # The innermost frame is first.
        self._numbers: dict[tuple[Frame, ...], int] = {(): 0}
        self._of_list: dict[int, int] = {}
        self._of_dict: dict[int, Frame] = {}
        # A pickle can refer to one list many times, and so seem far larger than it is.
        self._budget = file_bytes
        if type(top) is not dict or "segments" not in top:
            raise RefusedError("is a pickle, but no memory snapshot: it has no `segments`.")
        for segment in self._items(top, "segments", dict):
            self._add_segment(segment)
        for index, events in enumerate(self._items(top, "device_traces", list)[:MAX_DEVICES]):
            for event in self._items({"device_traces": events}, "device_traces", dict):
                self._add_event(self.devices[index], event)

    def _items(self, owner: dict[str, Any], key: str, kind: type) -> list[Any]:
        items = owner.get(key) or []
        if type(items) is not list or not set(map(type, items)) <= {kind}:
            raise _wrong(key)
        self._budget -= len(items)
        if self._budget < 0:
            raise RefusedError("is a memory snapshot that is corrupt: its lists repeat each other.")
        return items

    def _add_segment(self, segment: dict[str, Any]) -> None:
        device = self.devices[_number(segment, "device", MAX_DEVICES)]
        device.reserved_bytes += _number(segment, "total_size")
        device.expandable |= segment.get("is_expandable") is True
        address, free, is_used = _number(segment, "address", 1 << 64), 0, False
        for block in self._items(segment, "blocks", dict):
            size = _number(block, "size")
            if block.get("state") == "inactive":
                free += size
                device.largest_free_bytes = max(device.largest_free_bytes, size)
            else:
                is_used = True
                older, *_ = self._items(block, "history", dict) or [{}]  # The layout of 2023.
                known = {"requested_size": older.get("real_size", size)} | block
                role = block.get("role") if block.get("role") in ROLES else None
                stack = self._stack(older or block)
                device.blocks[address] = Block(_number(known, "requested_size"), stack, role)
                device.block_bytes += size
            address += size
        if is_used:
            device.stranded_bytes += free
        else:
            device.cached_bytes += free
        if max(device.reserved_bytes, device.block_bytes + free) > MAX_BYTES:
            raise _wrong("total_size")

    def _add_event(self, device: Device, event: dict[str, Any]) -> None:
        action = event.get("action")
        if action not in ("alloc", "free_completed", "oom", *RESERVING):
            return
        address = 0 if action == "oom" else _number(event, "addr", 1 << 64)
        if action == "oom":
            device.device_free_bytes, device.capacity_bytes = (
                _number(event, key) if key in event else None
                for key in ("device_free", "device_total")
            )
        size = _number(event, "size", 1 << 63 if action == "oom" else MAX_BYTES)
        time_us = _number(event, "time_us", MAX_TIME_US) if "time_us" in event else None
        stack = self._stack(event) if action in ("alloc", "oom") else 0
        device.events.append(Event(str(action), address, size, stack, time_us or None))

    def _stack(self, owner: dict[str, Any]) -> int:
        key = id(owner.get("frames"))
        if key not in self._of_list:
            known = self._of_dict
            frames = self._items(owner, "frames", dict)
            stack = tuple(known.get(id(frame)) or self._frame(frame) for frame in frames)
            self._of_list[key] = self._numbers.setdefault(stack, len(self.stacks))
            if self._of_list[key] == len(self.stacks):
                self.stacks.append(stack)
        return self._of_list[key]

    def _frame(self, frame: dict[str, Any]) -> Frame:
        file, line, name = (frame.get(key) for key in ("filename", "line", "name"))
        if type(file) is not str or type(name) is not str or type(line) is not int:
            raise _wrong("frames")
        made = Frame(file[-1024:], line if 0 < line < 1 << 31 else 0, name[:256])
        return self._of_dict.setdefault(id(frame), made)


def _number(owner: dict[str, Any], key: str, limit: int = MAX_BYTES) -> int:
    value = owner.get(key)
    if type(value) is not int or not 0 <= value < limit:
        raise _wrong(key)
    return value


def _wrong(key: str) -> RefusedError:
    return RefusedError(
        f"is a memory snapshot that is corrupt, or of an unknown layout: `{key}` is missing or "
        "has an impossible value."
    )
