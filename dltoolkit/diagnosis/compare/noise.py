"""Whether two series of step times differ by more than steps differ from each other."""

import math
import statistics
from collections.abc import Sequence

# Student's t for a two-sided 95% interval, by degrees of freedom.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 8: 2.306, 10: 2.228, 20: 2.086}
_T |= {60: 2.0, 1000: 1.962}
CHANCE = 0.05


def margin(before: Sequence[int], after: Sequence[int]) -> int | None:
    """Half of Welch's 95% interval for the difference of the means.

    A side with one step is taken to be as noisy as the other. None if both have one.
    """
    known = [side for side in (before, after) if len(side) > 1]
    if not known:
        return None
    if len(known) == 1:
        steps = len(known[0])
        variance, freedom = statistics.variance(known[0]) * (1 + 1 / steps), steps - 1.0
    else:
        parts = [(statistics.variance(side) / len(side), len(side) - 1) for side in known]
        if not (variance := sum(part for part, _ in parts)):
            return 0
        freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    return round(_T[max(n for n in _T if n <= freedom + 1e-9)] * math.sqrt(variance))


def differ(before: Sequence[int], after: Sequence[int]) -> bool | None:
    """None if the noise is unknown.

    One very slow step widens the interval, so series that do not overlap differ as well, if they
    are long enough for that to be no accident.
    """
    if (noise := margin(before, after)) is None:
        return None
    apart = max(before) < min(after) or max(after) < min(before)
    orders = math.comb(len(before) + len(after), min(len(before), len(after), 50))
    change = statistics.fmean(after) - statistics.fmean(before)
    return abs(change) > noise or (apart and orders * CHANCE >= 2)
