from collections.abc import Iterator

from dltoolkit.common.places import source_of
from dltoolkit.common.wording import percent, size
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import lowering
from dltoolkit.diagnosis.rules.shared.memory import allocator_events

FULL_SHARE = 0.85
MAX_FINDINGS = 3


@rule("memory-pressure", "failed allocations")
def memory_pressure(run: MeasuredRun) -> Iterator[Finding]:
    """The GPU is full or nearly so, and this change would lower the peak.

    Why: a job that fills 85% of its GPU fails on the first larger sample, and cannot grow. Most of
    a training step's peak is usually activations, which are kept for the backward pass.

    Fix: checkpoint the blocks that the finding names, fuse the attention, halve the batch and
    accumulate gradients, or keep the optimizer's state in 8 bits. Tensors that are kept by accident
    have their own rules, `idle-tensor` and `memory-growth`.

    Saving: the fall of the peak when the allocations are replayed with that one change. Savings
    overlap, so do not add them. For a job with memory to spare there is no finding, but the query
    `memory_savings` has the same figures.

    When it is wrong: you may have chosen the batch to fill the GPU. Where a step failed, it would
    have needed more than was recorded, so one change may not be enough.
    """
    if not run.catalog.shared(allocator_events)["on_gpu"]:
        return
    from dltoolkit.analyses.footprint.timeline import devices

    for device in run.catalog.shared(devices)[:1]:
        capacity, peak = device["capacity_bytes"], device["total_bytes"]
        if device["failed"]:
            if not any(map(lowering.needs_less, run.catalog.rows("FROM out_of_memory"))):
                return
            state = f"Tensors held up to {size(peak)} on {device['device']} before memory ran out."
        elif device["failed_later"] and capacity and peak >= capacity / 2:
            state = f"The recorded steps peak at {size(peak)}, and memory ran out later."
        elif capacity and peak >= FULL_SHARE * capacity:
            state = f"Tensors fill {percent(peak / capacity)} of {device['device']} at the peak."
        else:
            return
        for number, row in enumerate(lowering.options(run)[:MAX_FINDINGS]):
            before, saving = row["peak_bytes"], row["saving_bytes"]
            yield Finding(
                title=f"The peak of memory falls with {lowering.name(row)}",
                detail=f"{'' if number else state} With this change alone, {size(before)} becomes "
                f"{'at best' if row['is_bound'] else 'about'} {size(before - saving)}.".strip(),
                fix=lowering.how(row),
                source=source_of(row),
                saving_bytes=saving,
                saving_kind="bound" if row["is_bound"] else "model",
                evidence=row,
                query=f"{lowering.OPTIONS} OFFSET {number}",
            )
