"""Tell a cost that comes back in every step from one that is paid once."""

from dltoolkit.diagnosis.measured_run import MeasuredRun, Saving

MIN_FREES = 3


def recurs(cost: Saving) -> bool:
    """Whether a cost from `MeasuredRun.without` hit several steps, and half of them or more."""
    return bool(
        cost.evidence["steps_hit"] >= 2 and cost.evidence["steps_hit"] * 2 >= cost.evidence["steps"]
    )


def allocations_recur(run: MeasuredRun, cost: Saving) -> bool:
    """Within a single window, only memory that is given back shows that more will be needed.

    A cost that is mostly one call is paid once: libraries set themselves up inside a free.
    """
    if cost.evidence["steps"] > 1:
        return recurs(cost)
    sites = run.sites(cost.rank, "alloc")
    frees = sum(site["pieces_per_step"] for site in sites if "Free" in site["name"])
    others = sum(site["pieces_per_step"] for site in sites) - frees
    longest_ns = max((site["longest_ns"] for site in sites), default=0)
    spread = longest_ns * 2 <= run.cost(cost.rank, "alloc")
    return bool(min(frees, others) >= MIN_FREES and spread)
