"""Costs inside the judged time that a run pays only once, and the time that is left without."""

from dltoolkit.diagnosis.measured_run import MeasuredRun, Saving
from dltoolkit.diagnosis.rules.shared.compiling import compiles_recur
from dltoolkit.diagnosis.rules.shared.recurrence import allocations_recur, recurs
from dltoolkit.store.catalog import Catalog

CAUSES = ("compile", "driver", "alloc")
MIN_SHARE = 0.05
# Its longest call must take this long. Any call can be held up for a millisecond or two.
_MIN_CALL_NS = {"compile": 0, "driver": 5_000_000, "alloc": 2_000_000}


def paid_once(run: MeasuredRun) -> tuple[str, ...]:
    """Those of `CAUSES` that do not come back, if they matter together."""
    if not any(row["cause"] in CAUSES for row in run.budget):
        return ()
    return run.catalog.shared(_paid_once)


def _paid_once(catalog: Catalog) -> tuple[str, ...]:
    run = MeasuredRun(catalog)
    once = tuple(c for c in CAUSES if (cost := run.without(c)) and not _comes_back(run, c, cost))
    saving = run.without(*once)
    if not saving or saving.share < MIN_SHARE:
        return ()
    sites = run.sites(saving.rank, *once)
    return once if any(site["longest_ns"] >= _MIN_CALL_NS[site["cause"]] for site in sites) else ()


def _comes_back(run: MeasuredRun, cause: str, cost: Saving) -> bool:
    if cause == "compile":
        return compiles_recur(run)
    return allocations_recur(run, cost) if cause == "alloc" else recurs(cost)


def settled_share(run: MeasuredRun, rank: int | None, per_step_ns: float) -> float:
    """Its share of the step without those costs. A kernel takes as long in a cold run."""
    settled_ns = run.paces[rank]["mean_ns"] - run.cost(rank, *paid_once(run), "profiler")
    return float(per_step_ns / max(settled_ns, 1))
