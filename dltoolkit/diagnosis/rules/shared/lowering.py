"""Whether a peak of memory fits a device, and the words for the changes that lower it."""

from dataclasses import replace

from dltoolkit.db.database import Row
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.shared.memory import allocator_events

# What tensors cannot have: the driver's context with the libraries' code, and gaps between blocks.
CONTEXT_BYTES = 600_000_000
GAP_SHARE = 0.05
ELSEWHERE_SHARE = 0.20  # Of the device. The runtime's own context is far smaller.
MIN_GROWTH = 1.5
MIN_SHARE = 0.05  # Of the peak.

OPTIONS = (
    f"FROM memory_savings WHERE saving_bytes >= {MIN_SHARE} * peak_bytes ORDER BY saving_bytes DESC"
)

# change: (its name, how to make it)
_WORDS = {
    "checkpointing": (
        "activation checkpointing of {subject}",
        "Call each of {subject} as torch.utils.checkpoint.checkpoint(block, x, "
        "use_reentrant=False). Their forward pass then runs twice.",
    ),
    "fused attention": (
        "fused attention",
        "Use torch.nn.functional.scaled_dot_product_attention, which never stores the scores.",
    ),
    "accumulation": (
        "half the batch, with gradient accumulation",
        "Run two half batches, each with (loss / 2).backward(), before each optimizer step. Batch "
        "normalization then sees the halves.",
    ),
    "half batch": ("half the batch", "Work on half as many samples at a time."),
    "8-bit optimizer": (
        "8-bit optimizer state",
        "Use an 8-bit optimizer, such as those of bitsandbytes or torchao, and check that training "
        "converges as before.",
    ),
}


def room(capacity_bytes: float) -> int:
    """An estimate of how much of a device tensors can fill."""
    return max(round((capacity_bytes - CONTEXT_BYTES) * (1 - GAP_SHARE)), 0)


def is_fragmented(failure: Row) -> bool:
    """Whether this row of `out_of_memory` had the bytes that it asked for, but not in one piece."""
    left = failure["device_free_bytes"] or 0
    has_bytes = left < failure["requested_bytes"] <= failure["unusable_bytes"] + left
    return bool(has_bytes and not failure["expandable"])


def had_room(failure: Row) -> bool:
    """Whether this program alone would have left much of the device free."""
    needed = (failure["reserved_bytes"] or failure["allocated_bytes"] or 0) + failure[
        "requested_bytes"
    ]
    return bool(needed < (1 - ELSEWHERE_SHARE) * (failure["capacity_bytes"] or 0))


def needs_less(failure: Row) -> bool:
    """Whether the cure is that the program's tensors hold less."""
    is_oversized = failure["requested_bytes"] >= (failure["allocated_bytes"] or 0)
    return not (is_oversized or is_fragmented(failure) or had_room(failure))


def with_batch_limit(run: MeasuredRun, finding: Finding) -> Finding:
    """Advice to enlarge the batch also says how far the GPU's memory allows that."""
    if "enlarge the batch" not in finding.fix.lower():
        return finding
    if not run.catalog.shared(allocator_events)["on_gpu"]:
        return finding
    from dltoolkit.analyses.footprint.timeline import fullest

    timeline = run.catalog.shared(fullest)
    if not timeline or not timeline.device["capacity_bytes"]:
        return finding
    has_failed = timeline.device["failed"] or timeline.device["failed_later"]
    factor = 0 if has_failed else timeline.largest_factor(room(timeline.device["capacity_bytes"]))
    if factor is None:
        return finding
    limit = "The GPU's memory has no room for a much larger batch."
    if factor >= MIN_GROWTH:
        limit = f"The GPU's memory holds about {float(f'{factor:.2g}'):,.10g} times the batch."
    return replace(finding, fix=f"{finding.fix} {limit}")


def options(run: MeasuredRun) -> list[Row]:
    return run.catalog.rows(OPTIONS)


def name(option: Row) -> str:
    return _WORDS[option["change"]][0].format(**option)


def how(option: Row) -> str:
    return _WORDS[option["change"]][1].format(**option)
