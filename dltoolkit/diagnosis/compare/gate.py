"""Whether a run may pass a limit on how much slower it got."""

import math
from dataclasses import dataclass
from typing import Literal

from dltoolkit.diagnosis.compare import noise
from dltoolkit.diagnosis.compare.model import Difference

# Runs are steady if the standard error of their change is within this share of the limit, or of
# the step. They are then judged as measured, or a change just under the limit could never pass.
STEADY_LIMIT_SHARE = 0.25
STEADY_STEP_SHARE = 0.01
MOST_ADVISED_STEPS = 1000


@dataclass(frozen=True)
class Gate:
    outcome: Literal["passed", "slower", "cannot-tell"]
    message: str

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"


def gate(difference: Difference, percent: float) -> Gate:
    """It passes only what is known to be within the limit."""
    before, after, change = difference.before, difference.after, difference.change_share
    if before.is_snapshot or after.is_snapshot:
        return Gate("cannot-tell", "The gate cannot tell, as a memory snapshot has no step time.")
    if change is None or difference.change_ns is None:
        return Gate("cannot-tell", f"The gate cannot tell. {difference.verdict}")
    if any(f.rule == "out-of-memory" and f.status == "new" for f in difference.findings):
        return Gate("cannot-tell", "The gate cannot tell, as the second run ran out of memory.")
    limit, limit_ns = f"the limit of {percent:g}%", percent / 100 * before.pace_ns
    moved = f"The step {'grew' if change >= 0 else 'shrank'} by {abs(change):.1%}"
    over = difference.change_ns > limit_ns
    if over and difference.beyond_noise is not False:
        return Gate("slower", f"{moved}, over {limit}.")
    if difference.shortfall:
        return Gate(
            "cannot-tell",
            f"The gate cannot tell, as {difference.shortfall}. Check that it ran to its end, and "
            "record it again.",
        )
    turn_ns = max(before.pace_ns + before.between_ns, 1)
    with_gaps = (difference.change_ns + after.between_ns - before.between_ns) / turn_ns
    if not over and with_gaps > percent / 100:
        return Gate(
            "cannot-tell",
            f"The gate cannot tell. {moved}, but together with the time between the steps it grew "
            f"by {with_gaps:.1%}, over {limit}. Put the whole turn of the loop inside the step's "
            "marker, or use `dltoolkit record`.",
        )
    error = noise.error(before.samples_ns, after.samples_ns)
    steady_ns = max(STEADY_LIMIT_SHARE * limit_ns, STEADY_STEP_SHARE * before.pace_ns)
    if error is None or (
        not over and (error.ns <= steady_ns or difference.change_ns + error.one_way_ns <= limit_ns)
    ):
        return Gate("passed", f"{moved}, within {limit}.")
    # The error falls with the root of the number of steps.
    more = max(math.ceil((error.ns / max(steady_ns, 1)) ** 2), 2)
    enough = more * max(len(before.samples_ns), len(after.samples_ns)) <= MOST_ADVISED_STEPS
    return Gate(
        "cannot-tell",
        f"The gate cannot tell. {moved}, {'over' if over else 'within'} {limit}, but the steps are "
        f"so uneven that this may be off by {error.both_ways_ns / max(before.pace_ns, 1):.1%}. "
        f"Record {f'about {more} times as many' if enough else 'many more'} steps of each run, on "
        "cores of their own, and look for a stall that recurs.",
    )
