"""What a snapshot is turned into. The fields are named as the columns that they become."""

import msgspec


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """A row of `allocations`, of `tensors`, or of both.

    Its `kind` is one of those of `allocations`; a `block` that is older than the history; or the
    `earlier` blocks at the peak of which nothing is known.
    """

    kind: str
    device: str
    sequence: int
    ts_ns: int
    bytes: int
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    tensor_id: int | None = None
    freed_ns: int | None = None
    freed_step: int | None = None
    live_at_peak: bool = False
    role: str | None = None
    top_op: str | None = None
    step: int | None = None
    phase: str | None = None
    source_file: str | None = None
    source_line: int | None = None
    source_function: str | None = None


class State(msgspec.Struct, gc=False):
    """A row of `memory_snapshots`."""

    device: str
    sequence: int
    ts_ns: int
    events: int
    earlier_bytes: int
    allocated_bytes: int
    reserved_bytes: int
    rounding_bytes: int
    cached_bytes: int
    stranded_bytes: int
    largest_free_bytes: int
    expandable: bool
    device_free_bytes: int | None
    capacity_bytes: int | None
    kind: str = "state"
