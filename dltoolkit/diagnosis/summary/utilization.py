"""How well the device is used, and how much of the work has a FLOP model."""

from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.shared.modelled import has_models
from dltoolkit.diagnosis.summary.model import Utilization

_SHARES = "SELECT avg(COLUMNS('^(kernel|sm|flops)_share$')) FROM {}"
_MODELLED = """
SELECT least(1, coalesce(known_ns, 0) / work_ns)
FROM (SELECT sum(per_step_ns) AS known_ns FROM op_sites WHERE flops >= 0 AND bytes >= 0),
    (SELECT sum(work_ns) AS work_ns FROM steady_work) WHERE work_ns > 0"""


def utilization(run: MeasuredRun) -> Utilization | None:
    """The mean over the ranks."""
    if run.basis != "device":
        return None
    table = "utilization" if run.catalog.shared(has_models) else "steady_work"  # The cheaper.
    shares = run.catalog.rows(_SHARES.format(table))[0]
    if shares["kernel_share"] is None:
        return None
    return Utilization(shares["kernel_share"], shares["sm_share"], shares.get("flops_share"))


def modelled_share(run: MeasuredRun) -> float | None:
    return run.catalog.scalar(_MODELLED) if run.catalog.shared(has_models) else None
