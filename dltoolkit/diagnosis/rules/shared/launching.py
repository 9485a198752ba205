"""How the work is issued: by launches, by graphs, or by a loop that leaves the device out."""

from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.store.catalog import Catalog

MIN_TINY_OPS = 100
HOST_OPS_PER_KERNEL = 50

_KERNELS = """
SELECT median(dur_ns) AS median_ns, count(*) / periods AS per_step,
    (count(*) FILTER (launch_id IS NULL) + count(DISTINCT (trace_id, launch_id))
        FILTER (launch_id IS NOT NULL)) / periods AS launches_per_step
FROM steady(kernels), (SELECT sum(steps) AS periods FROM rank_pace) GROUP BY periods"""


_OPERATORS = """
SELECT count(DISTINCT (trace_id, event_id)) FROM steady(span_causes)
WHERE activity = 'operator' AND cause = 'launch' AND rank IS NOT DISTINCT FROM {}"""


def launches(run: MeasuredRun) -> Row:
    """Of the steady steps. A graph is one launch."""
    return run.catalog.shared(_launches)


def _launches(catalog: Catalog) -> Row:
    return next(iter(catalog.rows(_KERNELS)), {"per_step": 0, "launches_per_step": 0})


def tiny_operators(sites: list[Row]) -> float:
    """Of rows of `cost_sites`."""
    return float(sum(site["pieces_per_step"] for site in sites if site["top_op"] is not None))


def operators_beside_device(run: MeasuredRun, rank: int | None) -> float:
    """The tiny ones of a step. A device's gaps cut some into several pieces."""
    return float(run.catalog.scalar(_OPERATORS.format(literal(rank))) / run.paces[rank]["steps"])


def loops_on_host(run: MeasuredRun, rank: int | None) -> bool:
    """Whether the tiny operators that a device waits for are no work of its own."""
    tiny = tiny_operators(run.sites(rank, "launch"))
    return tiny >= max(MIN_TINY_OPS, HOST_OPS_PER_KERNEL * launches(run)["per_step"])
