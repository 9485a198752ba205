import re
from collections.abc import Iterator

from dltoolkit.analyses.replay.changes import Without
from dltoolkit.common.wording import duration, listing, short_name
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source, totals
from dltoolkit.diagnosis.rules.base import rule, with_remedy
from dltoolkit.diagnosis.rules.shared.recurrence import recurs

MIN_SHARE = 0.25
OWN_SHARE = 0.8  # Other operators, such as an extension's, may be waiting rather than computing.

_CREATES = re.compile(r"aten::(rand\w*|normal|zeros|ones|full|arange|linspace|eye)")
# These may be on their way to or from the device, or be a solver that uses both.
_MAY_USE_DEVICE = re.compile(r"aten::(to|_to_copy|copy_|pin_memory|empty\w*|_?linalg_\w+)")


@rule("cpu-operators", "GPU stalls", causes=("cpu",))
def cpu_operators(run: MeasuredRun) -> Iterator[Finding]:
    """The GPU waits in every step while operators run on the CPU.

    Why: an operator runs where its tensors are, and a new tensor is on the CPU unless you say
    otherwise. `torch.randn(n).cuda()` draws its numbers on the CPU and then copies them.

    Fix: create tensors with `device=...`, and move data to the GPU before you compute with it.
    Work that must stay on the CPU belongs in a DataLoader's workers, which run beside the GPU.

    Saving: what a step gains without that wait, which is a bound, since the work takes some time
    on the GPU too. It is reported from 25% of the step, if it recurs.

    When it is wrong: the data may not fit on the GPU, or the operator may exist only for a CPU.
    """
    if run.basis != "device" or all(
        run.share(rank, run.cost(rank, "cpu")) < MIN_SHARE for rank in run.paces
    ):
        return
    if not (saving := run.without("cpu")) or not recurs(saving):
        return
    sites = [
        site
        for site in run.sites(saving.rank, "cpu")
        if (op := site["top_op"] or "").startswith("aten::") and not _MAY_USE_DEVICE.fullmatch(op)
    ]
    ops, waits_ns = totals(sites, "top_op"), run.cost(saving.rank, "cpu")
    if not ops or sum(ops.values()) < OWN_SHARE * waits_ns:
        return
    if _CREATES.fullmatch(top := next(iter(ops))):
        fix = "Create this tensor on the GPU, with device=..., instead of moving it there."
        if "rand" in top or "normal" in top:
            fix += " The same seed gives other numbers there."
    else:
        fix = (
            "Move the tensors to the GPU before these operators, or do this work in a "
            "DataLoader's workers."
        )
    finding = saving.finding(
        "bound",
        title="The GPU waits for operators that run on the CPU",
        detail=f"It is idle for {duration(waits_ns)} {run.a_step}, above all during "
        f"{listing([short_name(op) for op in list(ops)[:3]])}.",
        fix=fix,
        source=main_source(sites),
    )
    yield with_remedy(finding, Without("cpu"), min_share=MIN_SHARE)
