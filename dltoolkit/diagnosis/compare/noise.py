"""Whether two series of step times differ by more than steps differ from each other."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Student's t for 95%, on one side and on both, by degrees of freedom.
_T = {1: (6.314, 12.706), 2: (2.920, 4.303), 3: (2.353, 3.182), 4: (2.132, 2.776)}
_T |= {5: (2.015, 2.571), 6: (1.943, 2.447), 8: (1.860, 2.306), 10: (1.812, 2.228)}
_T |= {20: (1.725, 2.086), 60: (1.671, 2.0), 1000: (1.646, 1.962)}
CHANCE = 0.05
PAIRED_RATIO = 4  # Steps are paired only if that removes so much of the error as to be no accident.
WIDE_GAP_RATIO = 5
STRETCHES = 8


@dataclass(frozen=True)
class Error:
    """The standard error of the difference of two means."""

    ns: float
    freedom: float

    @property
    def one_way_ns(self) -> float:
        return self._t[0] * self.ns

    @property
    def both_ways_ns(self) -> float:
        return self._t[1] * self.ns

    @property
    def _t(self) -> tuple[float, float]:
        return _T[max(n for n in _T if n <= self.freedom + 1e-9)]


def stretches(samples: Sequence[int]) -> list[int]:
    """The means of a few stretches of a long series.

    A machine's speed drifts, so neighbouring steps are alike, and would understate the noise.
    """
    count = min(len(samples), STRETCHES)
    edges = [len(samples) * number // max(count, 1) for number in range(count + 1)]
    return [round(statistics.fmean(samples[a:b])) for a, b in itertools.pairwise(edges)]


def error(before: Sequence[int], after: Sequence[int]) -> Error | None:
    """Welch's. A side with one step is taken to be as noisy as the other. None if both have one.

    Steps that are slow in the same places of both runs, as for a checkpoint, are no noise.
    """
    known = [side for side in (before, after) if len(side) > 1]
    if not known:
        return None
    if len(known) == 1:
        steps = len(known[0])
        return Error(math.sqrt(statistics.variance(known[0]) * (1 + 1 / steps)), steps - 1)
    parts = [(statistics.variance(side) / len(side), len(side) - 1) for side in known]
    if not (variance := sum(part for part, _ in parts)):
        return Error(0, 1)
    if len(before) == len(after):
        changes = [new - old for old, new in zip(before, after, strict=True)]
        paired = statistics.variance(changes) / len(changes)
        if paired * PAIRED_RATIO**2 < variance and (len(changes) > 3 or not paired):
            return Error(math.sqrt(paired), len(changes) - 1)
    return Error(math.sqrt(variance), variance**2 / sum(part**2 / n for part, n in parts))


def margin(before: Sequence[int], after: Sequence[int]) -> int | None:
    """Half of the 95% interval for the difference of the means."""
    found = error(before, after)
    return None if found is None else round(found.both_ways_ns)


def differ(before: Sequence[int], after: Sequence[int], change_ns: float) -> bool | None:
    """Whether that change is beyond their noise. None if the noise is unknown.

    One very slow step widens the interval. So series that do not overlap differ as well, if they
    are too long, or too far apart, for that to be an accident.
    """
    if (noise := margin(before, after)) is None:
        return None
    low, high = (before, after) if change_ns > 0 else (after, before)
    gap, fewest = min(high) - max(low), min(len(low), len(high))
    orders = math.comb(len(low) + len(high), min(fewest, 50))
    wide = fewest > 2 and gap > WIDE_GAP_RATIO * (max(low) - min(low))
    return abs(change_ns) > noise or (gap > 0 and (orders * CHANCE >= 2 or wide))
