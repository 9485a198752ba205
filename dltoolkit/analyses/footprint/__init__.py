"""The peak of memory after a change: another batch size, or a technique that saves memory."""

from dltoolkit.store.analysis import Analysis
from dltoolkit.store.schema.columns import RANK, SOURCE

TABLES = {
    "memory_savings": Analysis(
        "a change that would lower a device's peak",
        RANK
        | {
            "device": ("VARCHAR", "Device, as in `tensors`."),
            "change": (
                "VARCHAR",
                "`checkpointing`, `fused attention`, `half batch`, `accumulation` (two half "
                "batches for each update) or `8-bit optimizer`.",
            ),
            "subject": ("VARCHAR", "The modules to checkpoint."),
            "peak_bytes": ("BIGINT", "The peak now, from the second step on."),
            "saving_bytes": ("BIGINT", "An estimate of its fall, with this change alone."),
            "is_bound": (
                "BOOLEAN",
                "The fall may be less: without shapes, copies of weights can pass for part of the "
                "batch.",
            ),
        }
        | SOURCE,
        "dltoolkit.analyses.footprint.savings:table",
        title="What would lower the peak of memory",
    )
}
