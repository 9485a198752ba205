"""What a dialect must say about a producer's events. Columns that it leaves out are NULL."""

from collections.abc import Callable
from dataclasses import dataclass

from dltoolkit.ingest.stage import Stage

# One row for each row of `raw_slices`.
FIELDS = {
    "event_id": "BIGINT",
    "pid": "BIGINT",
    "tid": "BIGINT",
    "name": "VARCHAR",
    "start_ns": "BIGINT",
    "dur_ns": "BIGINT",
    "kind": "VARCHAR",  # As in the `events` table.
    "detail": "VARCHAR",  # Any text that `labels` needs besides the name, such as a call stack.
    "rank": "INTEGER",  # Only where a file holds several.
    "step": "BIGINT",  # On a step marker whose number is not in its label.
    "correlation": "BIGINT",  # Shared by a runtime call and the device events that it started.
    "device": "BIGINT",
    "stream": "BIGINT",
    "bytes": "BIGINT",
    "op": "VARCHAR",  # On a device event that names its own operator, and on an HLO op on a CPU.
    "sequence": "BIGINT",  # Shared by a forward operator and its backward node.
    "backward": "BOOLEAN",  # The operator is a backward node.
    "input_dims": "VARCHAR",
    "input_types": "VARCHAR",
    "input_values": "VARCHAR",  # These two only serve the models of FLOPs and bytes.
    "input_strides": "VARCHAR",
    "blocks": "BIGINT",  # As in `device_events`.
}

# One row for each row of `names` (label_id, kind, name, detail, op, step, device, stream): the
# distinct values of those fields, so that patterns are matched once for each name, not each event.
LABELS = {
    "label_id": "INTEGER",
    # Makes the event a region of `input`, `gc`, `compile`, `communication`, `profiler`, `driver`
    # or `operator` time. Everything inside an `input`, `compile` or `profiler` region is too.
    "activity": "VARCHAR",
    # Of a runtime call: `launch`, `copy` (asynchronous), `blocking_copy`, `sync` or `alloc`.
    "call": "VARCHAR",
    "phase": "VARCHAR",  # These five pass to everything inside the event.
    "module": "VARCHAR",
    "source_file": "VARCHAR",  # Only for the user's own code.
    "source_line": "INTEGER",
    "source_function": "VARCHAR",  # NULL for a comprehension: the enclosing function is used.
    "source_exact": "BOOLEAN",
    # `step`; what steps can be inferred from: `optimizer`, `loader`; or `call`, of a compiled
    # program; or `turn`, a numbered range in each step. The thread with most is the main one.
    "marks": "VARCHAR",
    "step": "BIGINT",
    # What tells a step from a layer: `turn` (a region with a step's name), `graph` (its launch),
    # `compiled` (a region), `readback` (of a value), or a use of a model's weights, which is an
    # `embedding`, a `block` (attention or normalization) or other `weights`.
    "clue": "VARCHAR",
    "primitive": "BOOLEAN",  # An operator that does the work itself, not a region around some.
    "copies": "BOOLEAN",  # An operator whose job is to copy a tensor.
    "jit": "BOOLEAN",  # A sign of a compiler or of a device graph.
    "communication": "BOOLEAN",  # These three as in `device_events`.
    "direction": "VARCHAR",
    "pageable": "BOOLEAN",
}

# At most one row for each row of `calls` (event_id, name, op, op_id, on_host): the kernels and the
# host's events that communicate. The trace's linked `events` may be read too.
COLLECTIVES = {
    "event_id": "BIGINT",
    "words": "VARCHAR",  # Whatever says its kind better than its name and its operator's do.
    "device": "BIGINT",  # Of a call on the host.
    "process_group": "VARCHAR",  # These four as in `communication`.
    "series": "VARCHAR",
    "sequence": "VARCHAR",
    "group_size": "INTEGER",
    "only_group": "BOOLEAN",  # False if the job is known to have several.
    "elements": "DOUBLE",
    "dtype": "VARCHAR",  # In lower case, and in any framework's spelling.
    "share_in": "VARCHAR",  # The kind of collective in which `elements` are only one member's.
}


@dataclass(frozen=True)
class Dialect:
    producer: str
    matches: Callable[[Stage], bool]
    fields: Callable[[Stage], str]  # A SELECT of `FIELDS` from the staged tables.
    labels: Callable[[Stage], str]  # A SELECT of `LABELS` from `names`.
    collectives: Callable[[Stage], str] = lambda _: "SELECT event_id FROM calls"
