"""Tell a cost that comes back in every step from one that is paid once."""

from dltoolkit.database import Row
from dltoolkit.rules.subject import Subject

MIN_FREES = 3


def recurs(cost: Row) -> bool:
    """Whether a row of `Subject.worst` hit several steps, and half of them or more."""
    return bool(cost["steps_hit"] >= 2 and cost["steps_hit"] * 2 >= cost["steps"])


def allocations_recur(subject: Subject, cost: Row) -> bool:
    """Within a single window, only memory that is given back shows that more will be needed."""
    if cost["steps"] > 1:
        return recurs(cost)
    sites = subject.sites(cost["rank"], "alloc")
    frees = sum(site["pieces_per_step"] for site in sites if "Free" in site["name"])
    others = sum(site["pieces_per_step"] for site in sites) - frees
    return bool(min(frees, others) >= MIN_FREES)
