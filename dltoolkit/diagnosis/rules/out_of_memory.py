from collections.abc import Iterator

from dltoolkit.common.places import source_of
from dltoolkit.common.wording import listing, memory_name, size
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import lowering
from dltoolkit.diagnosis.rules.shared.memory import allocator_events, first_of_each_place, line_name

MODEL_SHARE = 0.80  # Of what tensors held.

# A convolution tries algorithms whose workspace may not fit, and takes another.
_FAILURES = "FROM out_of_memory WHERE NOT (went_on AND coalesce(top_op, '') ILIKE '%conv%')"


@rule("out-of-memory", "failed allocations")
def out_of_memory(run: MeasuredRun) -> Iterator[Finding]:
    """An allocation failed for lack of memory.

    Why: the request alone is too large, or other tensors hold the memory, or the allocator's free
    blocks are each too small, or another process uses the device. The finding says which.

    Fix: work in smaller pieces, or use a smaller batch, activation checkpointing or mixed
    precision. For scattered blocks, set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.

    Saving: none. The query `out_of_memory` has the numbers.

    When it is wrong: a program that searches for the largest batch fails on purpose. The failure
    shows in a memory snapshot, which `dltoolkit record` saves when a job dies of it, and in a trace
    made with `profile_memory=True`.
    """
    if not run.catalog.shared(allocator_events)["failed"]:
        return
    rows = run.catalog.rows(_FAILURES)
    for row in first_of_each_place(rows):
        caught = ", and the program went on" if row["went_on"] else ""
        yield Finding(
            title=f"Memory ran out on {memory_name(row['device'])}{caught}",
            detail=f"{_request(row)} {_holders(row)}".strip(),
            fix=_fix(row),
            source=source_of(row),
            rank=row["rank"] if len(run.paces) > 1 else None,
            evidence=row,
            query=f"{_FAILURES} OFFSET {rows.index(row)}",
        )


def _request(row: Row) -> str:
    asker = " in ".join(filter(None, [row["top_op"] or "The program", row["module"]]))
    sentence = f"{asker} asked for {size(row['requested_bytes'])}"
    if row["allocated_bytes"]:
        whole = f" of {size(row['capacity_bytes'])}" if row["capacity_bytes"] else ""
        sentence += f" while tensors held {size(row['allocated_bytes'])}{whole}"
    return f"{sentence}."


def _holders(row: Row) -> str:
    parts = {}
    for holder in row["holders"]:
        place = line_name(holder["file"], holder["line"])
        if holder["role"] and not (place or holder["producer"]):
            parts[f"of {holder['role']}{'s' * (holder['role'] != 'optimizer state')}"] = holder[
                "bytes"
            ]
            continue
        what = " at ".join(filter(None, [holder["producer"], place])) or "no operator"
        parts[f"from {what}" + (f" ({holder['role']})" if holder["role"] else "")] = holder["bytes"]
    if (row["earlier_bytes"] or 0) > 0:
        parts["from before the recording"] = row["earlier_bytes"]
    if parts and (row["unknown_bytes"] or 0) > 0:
        parts["of other tensors"] = row["unknown_bytes"]
    largest = sorted(parts, key=lambda part: -parts[part])
    return f"Most of that: {listing([f'{size(parts[p])} {p}' for p in largest])}." if parts else ""


def _fix(row: Row) -> str:
    request, held = row["requested_bytes"], row["allocated_bytes"] or 0
    unusable, left = row["unusable_bytes"], row["device_free_bytes"] or 0
    if lowering.is_fragmented(row):
        more = f" The device had {size(left)} more." if unusable < request else ""
        return (
            f"{size(unusable)} was free in the allocator's cache, but in pieces.{more} Set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )
    if left >= request:
        return (
            f"The device had {size(left)} free, so a limit refused it. Look for a call of "
            "torch.cuda.set_per_process_memory_fraction."
        )
    if lowering.had_room(row):
        return "The device had room for this program. See whether another process is using it."
    if request >= held:
        return "This one result is too large. Check its shape, or compute it in pieces."
    if (row["earlier_bytes"] or 0) * 2 > held:
        return (
            "Most is older than the recording: the model, the optimizer's state, data or a leak. "
            "Keep data on the host, or shard the model."
        )
    model = ("parameter", "gradient", "optimizer state")
    if sum(h["bytes"] for h in row["holders"] if h["role"] in model) > MODEL_SHARE * held:
        return (
            "The model's own tensors fill the device, so a smaller batch gains little. Shard them "
            "over several devices (FSDP), or use an optimizer with less state."
        )
    return (
        "Use a smaller batch, activation checkpointing or mixed precision. If no gradients are "
        "needed, use torch.no_grad()."
    )
