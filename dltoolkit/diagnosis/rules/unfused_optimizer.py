from collections.abc import Iterator

from dltoolkit.analyses.replay.changes import Scale
from dltoolkit.common.wording import count, duration
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source
from dltoolkit.diagnosis.rules.base import needs_device, rule, with_remedy
from dltoolkit.diagnosis.rules.shared import optimizers, shrinking
from dltoolkit.diagnosis.rules.shared.start_up import settled_share
from dltoolkit.models.operators import CONTRACTIONS

MIN_SHARE = 0.10
MIN_HOST_SHARE = 0.15
MIN_PASSES = 3  # Plain SGD has one pass, and nothing to fuse it with.
REMAINS = 0.4  # Adam reads and writes 7 numbers for each weight when fused, and about 18 if not.
HOST_REMAINS = 0.25

_COSTS = """
SELECT rank, sum(calls)::DOUBLE AS calls_per_step, sum(work_ns)::BIGINT AS work_ns,
    sum(host_ns)::BIGINT AS host_ns,
    (sum(work_ns) * (1 - {remains}) + sum(host_ns) * (1 - {host_remains}))::BIGINT AS saving_ns
FROM (
    SELECT rank, round(calls_per_step)::BIGINT AS calls, per_step_ns AS work_ns, 0 AS host_ns
    FROM work_totals WHERE phase = 'optimizer'
    UNION ALL SELECT rank, 0, 0, per_step_ns FROM cost_sites
    WHERE phase = 'optimizer' AND cause IN ('launch', 'python') AND {on_device}
) GROUP BY rank""".strip()


@rule("unfused-optimizer", "operator speed")
def unfused_optimizer(run: MeasuredRun) -> Iterator[Finding]:
    """The optimizer updates the weights in many passes, or one tensor at a time.

    Why: each term of the update is an operator that reads and writes all the weights or their
    statistics. With many small tensors, calling those operators costs more still. A fused
    optimizer does the whole update in one pass.

    Fix: create Adam, AdamW, SGD or Adagrad with `fused=True`, which works on a CPU too. PyTorch's
    other optimizers have `foreach=True`, and the `step` of your own can be compiled. The results
    change by rounding only.

    Saving: 60% of the update's work, and three quarters of the time for which a device waits for
    its launches. It is reported from 10% of the step, or 15% without a device.

    When it is wrong: the weights are sparse or complex, or slices of a larger tensor, which the
    fused kernels do not take. Only a dataflow graph shows the last two.
    An optimizer that runs the model or multiplies matrices inside its step is not judged.
    """
    on_device = needs_device(run)
    update = [row for row in shrinking.work(run) if row["phase"] == "optimizer"]
    if not _is_unfused(update):
        return
    costs = _COSTS.format(remains=REMAINS, host_remains=HOST_REMAINS, on_device=literal(on_device))
    saving, least = run.saving(costs), MIN_SHARE if on_device else MIN_HOST_SHARE
    if not saving or settled_share(run, saving.rank, saving.ns) < least:
        return
    name, evidence = optimizers.name(run), saving.evidence
    by_lists = any((row["op"] or "").startswith("aten::_foreach_") for row in update)
    option = None
    if optimizers.can_fuse(run):
        option, fix = "fused", f"Create {name} with fused=True."
    elif name in (*optimizers.HAVE_FUSED, *optimizers.HAVE_FOREACH) and on_device and not by_lists:
        option = "foreach"
        fix = f"Create {name} with foreach=True, or wrap its step in torch.compile."
    else:
        fix = "Wrap the optimizer's step in torch.compile."
    calls = count(evidence["calls_per_step"], "kernel" if on_device else "operator")
    detail = f"Its {calls} {run.a_step} take {duration(evidence['work_ns'])}"
    if evidence["host_ns"] * 10 >= evidence["work_ns"]:
        detail += f", and the GPU waits {duration(evidence['host_ns'])} for their launches"
    how = "in many passes" if by_lists else "one tensor and one term at a time"
    sites = run.sites(saving.rank, "launch", "compute")
    finding = saving.finding(
        "model",
        title=f"{name} updates the weights {how}",
        detail=f"{detail}.",
        fix=f"{fix} The results change by rounding.",
        source=main_source([site for site in sites if site["phase"] == "optimizer"]),
    )
    if option:
        finding = finding.with_edit("optimizer", name=name, option=option)
    host_remains = HOST_REMAINS if on_device else REMAINS
    events = f"SELECT trace_id, event_id, {REMAINS} AS remains, {host_remains} AS host_remains"
    yield with_remedy(finding, Scale(f"{events} {optimizers.STEPS}"), min_share=least)


def _is_unfused(update: list[Row]) -> bool:
    if any(row["work_class"] in CONTRACTIONS for row in update):
        return False
    passes = [
        row
        for row in update
        if row["work_class"] == "elementwise" and "_fused_" not in (row["op"] or "_fused_")
    ]
    passes_ns, all_ns = (sum(row["per_step_ns"] for row in rows) for rows in (passes, update))
    is_stock = all(row["op"].startswith("aten::") for row in passes)
    return is_stock and len({row["op"] for row in passes}) >= MIN_PASSES and passes_ns * 2 > all_ns
