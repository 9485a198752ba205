from collections.abc import Iterator

from dltoolkit.common.wording import count, duration
from dltoolkit.db.database import literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source
from dltoolkit.diagnosis.rules.base import MissingEvidenceError, needs_device, rule
from dltoolkit.diagnosis.rules.shared import modelled

MIN_KERNELS = 20  # In all steady steps. Fewer are a test, not a workload.
MAX_KERNEL_NS = 20_000  # The mean.
MIN_PAYS_AT = 0.5  # The estimate is no better than a factor of two.
SLOWER_AT = 1.5

_WORK = "SELECT rank, kernels_per_step, work_ns FROM steady_work WHERE kernels_per_step > 0"
_EVIDENCE = "FROM break_even ORDER BY pays_at NULLS LAST, rank"  # The rank with most work.
_SITES = """FROM op_sites WHERE flops IS NOT NULL AND rank IS NOT DISTINCT FROM {}
ORDER BY is_contraction(op_class) DESC, per_step_ns DESC"""


@rule("gpu-underused", "problem size")
def gpu_underused(run: MeasuredRun) -> Iterator[Finding]:
    """The work is so small that a few CPU cores would do it as fast as the GPU.

    Why: every kernel costs some microseconds to launch and to run, whatever its size. A CPU core
    multiplies two 50×50 matrices in less. nvidia-smi does not show this, since it counts the GPU
    as used while any kernel runs, even on one multiprocessor of a hundred.

    Fix: give each operator more to do, with a larger batch or by stacking independent problems
    (`torch.bmm`, `vmap`). If the problem has no more to give, run it on CPUs, which are cheaper
    and usually have the shorter queue.

    Saving: none is claimed, since `launch-bound` counts that time. The break-even size is an
    estimate. It compares the launches with the modelled time on eight cores, and assumes that all
    operators grow alike. `dltoolkit query break_even` takes other CPUs as parameters.

    When it is wrong: the profiler slows the launches, and operators on weights alone do not grow
    with the batch. Time one run on the CPU before you move.
    """
    if not needs_device(run):
        return
    work = run.catalog.rows(_WORK)
    kernels = sum(row["kernels_per_step"] * run.paces[row["rank"]]["steps"] for row in work)
    if kernels < MIN_KERNELS or any(
        (row["work_ns"] or 0) > MAX_KERNEL_NS * row["kernels_per_step"] for row in work
    ):
        return
    modelled.needs_models(run)
    if not (ranks := run.catalog.rows(_EVIDENCE)):
        raise MissingEvidenceError(
            "most kernels have no FLOP model", "Custom operators and device graphs get none."
        )
    evidence = ranks[0]
    if not (pays_at := evidence["pays_at"]) or pays_at < MIN_PAYS_AT:
        return
    sites = run.catalog.rows(_SITES.format(literal(evidence["rank"])))
    detail = (
        f"{count(evidence['kernels_per_step'], 'kernel')} {run.a_step}, such as "
        f"{modelled.describe(sites[0])}, cost {duration(evidence['gpu_ns'])} to launch and run. "
        f"{evidence['cores']} CPU cores would do their arithmetic in about "
        f"{duration(evidence['cpu_ns'])}"
    )
    if pays_at > SLOWER_AT:
        side = evidence["pays_at_side"]
        detail += (
            f", so the GPU is probably the slower. It breaks even at about {_times(pays_at)} the "
            f"batch or problem size, or for one product at {side}×{side}."
        )
    else:
        detail += ", so the GPU only about breaks even at this size."
    fix = "Enlarge the batch, or stack independent problems into one tensor."
    if fills_at := evidence["fills_at"]:
        fix += f" This GPU has room for roughly {_times(fills_at)} the work in the same time."
    yield Finding(
        title="The work is too small for this GPU",
        detail=detail,
        fix=f"{fix} If it cannot grow, run it on CPUs.",
        source=main_source(sites),
        evidence=evidence,
        query=_EVIDENCE,
    )


def _times(factor: float) -> str:
    return f"{float(f'{factor:.2g}'):,.10g} times"
