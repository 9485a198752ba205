"""Tell compiling that keeps coming back from compiling that is paid once."""

from dltoolkit.database import Row
from dltoolkit.rules.shared.recurrence import recurs
from dltoolkit.rules.subject import Subject

MIN_STEPS_HIT = 3
MIN_COMPILES = 4  # In a recording without steps.


def compiled_functions(subject: Subject) -> list[Row]:
    """The rows of `recompiles`, at no cost to a run that compiles nothing."""
    return subject.catalog.rows("FROM recompiles") if subject.compilers else []


def compiles_recur(subject: Subject) -> bool:
    """Whether compiling is for `recompile` to report, rather than for `warm-up`."""
    cost = subject.without("compile")
    return bool(cost and recurs(cost)) or any(
        row["gave_up"] or _repeats(subject, row) for row in compiled_functions(subject)
    )


def _repeats(subject: Subject, row: Row) -> bool:
    """Setting a model up compiles a library's functions for many shapes, once each."""
    if (row["versions"] or 0) < MIN_STEPS_HIT:
        return False
    if subject.has_steps:
        return bool(row["steps_hit"] >= MIN_STEPS_HIT)
    own = not subject.is_xla or row["source_function"] == row["function"]
    return bool(own and min(row["steady_compiles"], row["versions"]) >= MIN_COMPILES)
