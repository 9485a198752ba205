from collections.abc import Iterator

from dltoolkit.findings import Finding
from dltoolkit.rules.base import rule
from dltoolkit.rules.blocking import costly_waits
from dltoolkit.rules.subject import Subject, main_source
from dltoolkit.wording import duration, size

SMALL_COPY_BYTES = 4096


@rule("blocking-copy", causes=("copy",))
def blocking_copy(subject: Subject) -> Iterator[Finding]:
    """Copies between host and device stop the host, and nothing computes meanwhile.

    Why: `.to(device)`, `.cuda()` and `.cpu()` wait for all queued work and then for the copy.
    From memory that is not pinned the copy is slower too.

    Fix: pin the host memory and pass `non_blocking=True`. To hide the transfer itself, copy the
    next batch on a second stream. Create small tensors on the device, once. Bring results back
    rarely.

    Saving: the transfer time that nothing hides, plus these calls' part of the idle time that a
    host that never waits could fill (see `host-sync`).

    When it is wrong: without a second stream, pinning shortens the transfer but does not hide it.
    """
    if not (waits := costly_waits(subject, "copy")):
        return
    top = waits.sites[0]
    copied = sum(site["bytes_per_step"] or 0 for site in waits.sites)
    if top["direction"] == "DtoH":
        title = "Copying results to the CPU stops the step"
        fix = "Keep results on the GPU, and bring them back once every few steps."
    elif subject.is_jax:
        title = "Copies to the GPU stop the step"
        fix = "Call jax.device_put on the next batch while this one is used."
    elif 0 < (top["bytes_per_step"] or 0) <= SMALL_COPY_BYTES * top["calls_per_step"]:
        title = "Tiny copies to the GPU each drain its queue"
        fix = (
            "Create these tensors on the GPU (device=...), or move them there once before the loop."
        )
    else:
        title = "Copies to the GPU stop the step"
        pin = "" if top["pageable"] is False else "Give the DataLoader pin_memory=True. "
        fix = f"{pin}Copy with .to(device, non_blocking=True), best on a second stream."
    amount = f" for {size(copied)}" if copied else ""
    yield waits.saving.finding(
        "model",
        title=title,
        detail=f"{waits.blocked(subject)}. The transfers that nothing hides take "
        f"{duration(waits.saving.evidence['transfer_ns'])}{amount}.",
        fix=fix + waits.remainder(),
        source=main_source(waits.sites, "cost_ns"),
    )
