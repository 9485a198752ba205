from collections.abc import Iterator

from dltoolkit.analyses.replay.changes import HideCopies
from dltoolkit.common.wording import duration, size
from dltoolkit.db.database import literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source
from dltoolkit.diagnosis.rules.base import rule, with_remedy
from dltoolkit.diagnosis.rules.shared.blocking import costly_waits
from dltoolkit.diagnosis.rules.shared.movement import is_round_trips

SMALL_COPY_BYTES = 4096
MIN_EXPOSED_SHARE = 0.10  # Copies within the device are part of it, and cannot be hidden.

_COPIES = """
SELECT * FROM copy_bandwidth WHERE rank IS NOT DISTINCT FROM {} ORDER BY total_ns DESC"""


@rule("blocking-copy", "GPU stalls", causes=("copy",))
def blocking_copy(run: MeasuredRun) -> Iterator[Finding]:
    """Copies between host and device stop the host, and nothing computes meanwhile.

    Why: `.to(device)`, `.cuda()` and `.cpu()` wait for all queued work and then for the copy.
    From memory that is not pinned the copy is slower too.

    Fix: pin the host memory and pass `non_blocking=True`. To hide the transfer itself, copy the
    next batch on a second stream. Create small tensors on the device, once. Bring results back
    rarely.

    Saving: what a step gains if the transfers run beside the computing and these calls do not
    block, and neither do syncs that cost less (see `host-sync`).

    When it is wrong: without a second stream, pinning shortens the transfer but does not hide it.
    """
    if not (waits := costly_waits(run, "copy")):
        yield from _exposed_transfers(run)
        return
    top = waits.sites[0]
    copied = sum(site["bytes_per_step"] or 0 for site in waits.sites)
    if is_round_trips(run, waits.saving.rank, copied):
        return
    if top["direction"] == "DtoH":
        title = "Copying results to the CPU stops the step"
        fix = "Keep results on the GPU, and bring them back once every few steps."
    elif run.is_xla:
        title = "Copies to the GPU stop the step"
        send = "Call jax.device_put on" if run.framework == "jax" else "Prefetch"
        fix = f"{send} the next batch while this one is used."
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
    finding = waits.saving.finding(
        "model",
        title=title,
        detail=f"{waits.blocked(run)}. The transfers that nothing hides take "
        f"{duration(waits.saving.evidence['transfer_ns'])}{amount}.",
        fix=fix + waits.remainder(),
        source=main_source(waits.sites, "cost_ns"),
    )
    yield with_remedy(finding, waits.remedy, HideCopies())


def _exposed_transfers(run: MeasuredRun) -> Iterator[Finding]:
    """Copies that let the host go on, but still hold up the device."""
    if not any(run.share(r, run.cost(r, "memory")) >= MIN_EXPOSED_SHARE for r in run.paces):
        return
    saving = run.without("memory")
    if not saving or saving.share < MIN_EXPOSED_SHARE:
        return
    copies = run.catalog.rows(_COPIES.format(literal(saving.rank)))
    transfers = [site for site in copies if site["direction"] in ("HtoD", "DtoH")]
    if sum(site["total_ns"] for site in transfers) * 2 <= sum(site["total_ns"] for site in copies):
        return
    overlap = "start them earlier" if run.is_xla else "run them on a second stream"
    finding = saving.finding(
        "bound",
        title="Copies between host and device are not hidden behind compute",
        detail=f"The device only copies for {duration(saving.ns)} {run.a_step}.",
        fix=f"Copy less (smaller types, data kept on the device), or {overlap} while it computes.",
        source=main_source(transfers, "total_ns"),
    )
    yield with_remedy(finding, HideCopies(), min_share=MIN_EXPOSED_SHARE)
