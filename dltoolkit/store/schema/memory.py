"""The stored tables about memory. For a recording, their times and steps are the detailed ones."""

from dltoolkit.store.schema.columns import ATTRIBUTION, RANK, Columns, Table

WEIGHT_COPY = "autocast of a weight"  # A `producer`, in a snapshot.

_DEVICE: Columns = RANK | {
    "device": ("VARCHAR", "Such as `cpu`, `cuda:0` or `tpu:3`. An XLA plan has the first.")
}

TABLES = {
    "tensors": Table(
        "one life of a storage",
        _DEVICE
        | {
            "tensor_id": ("BIGINT", "Unique in its trace."),
            "origin": (
                "VARCHAR",
                "How it is known: an `allocation` event, the `census` that `dltoolkit record` "
                "takes of older tensors, a block of a `snapshot` that is older than its history, "
                "the `dataflow` graph alone, or the plan of an `xla` "
                "program. One row of each device stands for all other `earlier` allocations "
                "alive at the peak, and one of each XLA program for the `gaps` in its plan.",
            ),
            "bytes": ("BIGINT", "Size, as the allocator rounded it; in a snapshot, as requested."),
            "shape": ("BIGINT[]", "Shape when it was made; NULL if unknown."),
            "dtype": ("VARCHAR", "As NumPy names it, such as `float32`; NULL if unknown."),
            "role": (
                "VARCHAR",
                "`parameter`, `gradient`, `optimizer state`, `activation` (kept for the backward "
                "pass), `input` or `temporary`; NULL if unknown.",
            ),
            "born_ns": ("BIGINT", "When it was allocated; NULL if earlier, or unknown."),
            "freed_ns": ("BIGINT", "When it was freed; NULL if later, or unknown."),
            "freed_step": ("BIGINT", "Step in which it was freed."),
            "outlives": ("BOOLEAN", "It is alive when the recording ends; NULL if unknown."),
            "live_at_peak": (
                "BOOLEAN",
                "Alive at its device's peak, so that these rows add up to `memory_peaks`. NULL if "
                "the peak is unknown or does not count this row.",
            ),
            "producer": ("VARCHAR", "Outermost operator that made it, HLO op, or `data loader`."),
            "consumers": ("VARCHAR[]", "Operators that read it; NULL without a dataflow graph."),
            "views": ("BIGINT", "Views made of it; NULL without a dataflow graph."),
            "last_used_ns": ("BIGINT", "End of the last operator that touched it, likewise."),
            "storage_id": ("BIGINT", "Its rows of `dataflow_uses`; NULL if it has none."),
            "keeper": (
                "JSON",
                "What keeps it alive, if `dltoolkit record` saw that, with `file`, `line` and "
                "`function`. Its `kind` is a `container` that grows (up to `limit` items), "
                "autograd's `graph`, or a `variable` (`name`) that is never read again.",
            ),
            "program": ("VARCHAR", "The XLA program whose plan it is in."),
            "program_id": ("UBIGINT", "Its row of `hlo_modules`."),
            "program_part": (
                "VARCHAR",
                "`argument`, `output`, `alias` (both) or `temp`; NULL for a buffer that is not "
                "alive at the program's own peak.",
            ),
        }
        | ATTRIBUTION,
    ),
    "allocations": Table(
        "an event of an allocator",
        _DEVICE
        | {
            "sequence": ("BIGINT", "Rises in order of time. An allocation's is its `tensor_id`."),
            "ts_ns": ("BIGINT", "When it happened, on the host."),
            "kind": (
                "VARCHAR",
                "`allocation`, `free`, or a `failure` for lack of memory. A `total` of 0 bytes "
                "gives a snapshot's totals at its start, and when the reserved memory changes.",
            ),
            "bytes": ("BIGINT", "Size of the block or the request; NULL if unknown."),
            "tensor_id": ("BIGINT", "Its row of `tensors`; NULL if it has none."),
            "allocated_bytes": ("BIGINT", "The allocator's total after it; NULL if unrecorded."),
            "reserved_bytes": ("BIGINT", "What PyTorch's allocator held, its cache included."),
            "top_op": ("VARCHAR", "Outermost operator around it; NULL if none."),
        }
        | ATTRIBUTION,
    ),
    "memory_snapshots": Table(
        "a device at the moment when a memory snapshot was taken",
        _DEVICE
        | {
            "events": ("BIGINT", "Allocations and frees in its history."),
            "earlier_bytes": ("BIGINT", "In use when the history began."),
            "allocated_bytes": ("BIGINT", "In use, as requested."),
            "rounding_bytes": ("BIGINT", "What the blocks in use have beyond that."),
            "cached_bytes": ("BIGINT", "In segments that are wholly free, and can be released."),
            "stranded_bytes": ("BIGINT", "Free, in segments that are partly in use."),
            "reserved_bytes": ("BIGINT", "Taken from the device: the sum of those four."),
            "largest_free_bytes": ("BIGINT", "The largest free block."),
            "parameter_bytes": ("BIGINT", "Known to be parameters; NULL if none is."),
            "gradient_bytes": ("BIGINT", "Known to be gradients, likewise."),
            "optimizer_bytes": ("BIGINT", "Known to be the optimizer's state, likewise."),
            "expandable": ("BOOLEAN", "Segments can grow, and give back their free pages."),
            "device_free_bytes": ("BIGINT", "Free on the device at the last failure, if any."),
            "capacity_bytes": ("BIGINT", "The most that the process may use; NULL if unstated."),
            "has_tensors": (
                "BOOLEAN",
                "The device's rows of `tensors` are the snapshot's, as the trace has none.",
            ),
        },
    ),
}
