from collections.abc import Iterator

from dltoolkit.common.wording import short_name
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source
from dltoolkit.diagnosis.rules.base import rule, with_remedy
from dltoolkit.diagnosis.rules.shared.blocking import costly_waits

_SCALAR = (
    "Keep the value on the GPU: sum tensors instead of calling .item() or float(), and read the "
    "total every hundred steps."
)
_SHAPE = (
    "The result's size depends on the data. Keep sizes fixed: use torch.where or multiply by the "
    "mask instead of selecting with it."
)
_FIXES = {
    "aten::item": _SCALAR,
    "aten::_local_scalar_dense": _SCALAR,
    "aten::is_nonzero": "Replace `if tensor:` by torch.where, or test it only every few steps.",
    **dict.fromkeys(("aten::nonzero", "aten::index", "aten::index_put_", "aten::where"), _SHAPE),
    **dict.fromkeys(("aten::masked_select", "aten::_unique2", "aten::bincount"), _SHAPE),
    "aten::repeat_interleave": "Pass output_size, so that the size need not be read back.",
}


@rule("host-sync", "GPU stalls", causes=("sync",))
def host_sync(run: MeasuredRun) -> Iterator[Finding]:
    """The host stops to wait for the device, which then runs dry.

    Why: the host normally runs ahead and keeps the device's queue full. Reading a value
    (`.item()`, `if tensor:`, a boolean mask) or synchronizing empties the queue, and the device
    then waits for each launch.

    Fix: keep values on the device and read them rarely, and remove synchronization that was only
    there for timing.

    Saving: what a step gains if these calls do not block, and neither do blocking copies that
    cost less. A long wait on a busy device costs nothing, and is not reported.

    When it is wrong: the wait may be needed, as when the value decides what runs next. The gain
    comes only when all the blocking calls are gone.
    """
    if not (waits := costly_waits(run, "sync")):
        return
    top = waits.sites[0]
    if top["top_op"]:
        title = f"{short_name(top['top_op'])} makes the host wait for the GPU"
        fix = _FIXES.get(top["top_op"], "Call it less often, or use a form that stays on the GPU.")
    else:
        title = "An explicit synchronization drains the GPU's queue"
        call = run.advice("synchronize()", "block_until_ready()", "waiting")
        fix = f"Remove the {call} call unless it times something, or wait once every few steps."
    finding = waits.saving.finding(
        "model",
        title=title,
        detail=f"{waits.blocked(run)}, so it cannot queue work ahead.",
        fix=fix + waits.remainder(),
        source=main_source(waits.sites, "cost_ns"),
    )
    yield with_remedy(finding, waits.remedy, *waits.removed)
