"""Find what repeats in a sequence of numbers, although its turns may differ a little.

Something that occurs once in each turn, an *anchor*, cuts the sequence into pieces that are alike.
The rarer the anchor, the further out is its loop. Nothing here knows what the numbers stand for.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dltoolkit.db.arrays import Flags, Ints

MAX_ANCHORS = 16
MAX_DISTINCT_TURNS = 5000
MIN_SPAN_SHARE = 0.3  # Of the sequence, between an anchor's first and last places.
ALIKE = 0.8
ALIKE_TURNS_SHARE = 2 / 3
SAMPLED_TURNS = 15
WITNESSES = 3  # So many values with one count are no accident, even if the turns differ in length.
# Pauses mark an outer loop if chance explains them this rarely, and they are this much longer.
PAUSE_TESTS = ((0.005, 1.15), (0.07, 2.5))
MAX_PAUSED_TURNS = 200  # A profiler pauses too, to make room after some hundreds of events.


@dataclass(frozen=True)
class Repeat:
    edges: Ints  # Where each turn starts in the sequence, and where the last one ends.
    typical: Ints  # How often a turn has each value.
    exact: bool  # Every turn but perhaps the first has the same values.

    def __len__(self) -> int:
        return len(self.edges) - 1

    def grouped(self, turns: int) -> "Repeat":
        """With so many turns taken for one."""
        return Repeat(self.edges[::turns], self.typical * turns, self.exact)


class Sequence:
    """`values` count from 0. Those that are `optional` do not make two turns differ."""

    def __init__(self, values: Ints, optional: Flags) -> None:
        self.values = values
        self.counts = np.bincount(values, minlength=len(optional))
        self._counted = ~optional
        self._sums = running_hash(values, self._counted[values])

    def repeats(self) -> Iterator[Repeat]:
        """The outermost first."""
        for anchor in self._anchors()[:MAX_ANCHORS]:
            places = np.flatnonzero(self.values == anchor)
            elastic = len(places) > 2 and np.sum(self.counts == len(places)) >= WITNESSES
            for each in dict.fromkeys((self._per_turn(places), 1)):
                if repeat := self._around(places[::each], elastic):
                    yield repeat

    def _around(self, places: Ints, elastic: bool) -> Repeat | None:
        """The turns that have one of these places each. In `elastic` ones, inner loops may vary."""
        if len(places) < 2:
            return None
        alike = np.flatnonzero(self._compare(places, elastic)[0])
        if not len(alike):
            return None
        # A turn starts before its anchor by what the first turn has there, or the last one lacks.
        values, (a, b), (c, d) = self.values, places[alike[0] :][:2], places[alike[-1] :][:2]
        head = _shared(values[:a][::-1], values[a + 1 : b][::-1])
        lacking = d - c - _shared(values[d:], values[c:d])
        found = (self._turns(places, shift, elastic) for shift in dict.fromkeys((head, lacking)))
        return max(filter(None, found), key=lambda r: (len(r), r.exact), default=None)

    def _anchors(self) -> list[int]:
        """Of the values that have one count, the first among those that reach furthest."""
        size, places = len(self.values), np.arange(len(self.values))
        first, last = np.full(len(self.counts), size), np.zeros(len(self.counts), np.int64)
        first[self.values[::-1]], last[self.values] = places[::-1], places
        span = last - first
        usable = (self.counts > 1) & (span >= MIN_SPAN_SHARE * size)
        anchors = []
        for count in np.unique(self.counts[usable]):
            peers = np.flatnonzero(usable & (self.counts == count))
            peers = peers[span[peers] >= 0.9 * span[peers].max()]
            anchors.append(int(peers[first[peers].argmin()]))
        return anchors

    def _per_turn(self, places: Ints) -> int:
        """How often a turn has the anchor, by the pattern in what lies between its places."""
        pieces = np.diff(self._sums[places])
        ends = self._sums[-1:] - self._sums[places[-1]] + self._sums[places[0]]
        settled = pieces[len(pieces) // 3 :]
        found = period(np.append(pieces, ends)) or period(pieces) or period(settled)
        return found or len(places) // 2  # Two turns are too few to show a pattern.

    def _turns(self, places: Ints, shift: int, elastic: bool) -> Repeat | None:
        starts = np.unique(np.maximum(places - shift, 0))
        if len(starts) < 2:
            return None
        known = np.bincount(self.values[starts[0] : starts[-1]], minlength=len(self.counts)) > 0
        longest = np.diff(starts)[len(starts) > 2 :].max()  # The first may hold set-up.
        last = known[self.values[starts[-1] : starts[-1] + longest]]
        edges = np.append(starts, starts[-1] + max(np.append(last, False).argmin(), 1))
        alike, whole, typical = self._compare(edges, elastic)
        if not alike.any():
            return None
        first, end = np.flatnonzero(alike)[[0, -1]] + (0, 1)
        first -= bool(first and whole[first - 1])  # A first turn also sets things up.
        edges, alike = edges[first : end + 1], alike[first:end]
        contents = np.diff(self._sums[edges])
        if len(alike) < 2 or alike.mean() < ALIKE_TURNS_SHARE:
            return None
        if len(alike) == 2:
            one, other = self.values[edges[0] : edges[1]], self.values[edges[1] : edges[2]]
            if not np.array_equal(one[self._counted[one]], other[self._counted[other]]):
                return None
        return Repeat(edges, typical, bool((contents[1:] == contents[-1]).all()))

    def _compare(self, edges: Ints, elastic: bool) -> tuple[Flags, Flags, Ints]:
        """Which turns are like the typical one, which hold all of it, and its counts."""

        def counts(turn: int) -> Ints:
            values = self.values[edges[turn] : edges[turn + 1]]
            return np.bincount(values, minlength=len(self.counts))

        turns = len(edges) - 1
        sampled = np.unique(np.linspace(0, turns - 1, SAMPLED_TURNS).astype(int))
        typical = np.sort([counts(turn) for turn in sampled], axis=0)[(len(sampled) - 1) // 2]
        _, examples, kind = np.unique(
            np.diff(self._sums[edges]), return_index=True, return_inverse=True
        )
        scores = np.zeros((len(examples), 2))
        most = 1 if elastic else None
        usual = typical.clip(0, most)[self._counted]
        if len(examples) <= MAX_DISTINCT_TURNS and usual.any():
            for number, turn in enumerate(examples):
                own = counts(turn).clip(0, most)[self._counted]
                shared = np.minimum(own, usual).sum()
                scores[number] = shared / np.maximum(own, usual).sum(), shared / usual.sum()
        return scores[kind, 0] >= ALIKE, scores[kind, 1] >= ALIKE, typical


def running_hash(values: Ints, counted: Flags | bool = True) -> Ints:
    """Sums whose differences are equal for stretches that hold the same values, in any order."""
    mixed = (values.astype(np.uint64) + np.uint64(2)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(32)
    return np.append(0, np.cumsum(mixed * counted).view(np.int64))


def period(values: Ints) -> int:
    """The length of the shortest block that `values` repeats, twice or more; 0 if there is none."""
    data = values.astype(np.int64).tobytes()
    half, at = data[: (len(values) + 1) // 2 * 8], 0
    while (at := data.find(half, at + 1)) > 0 and at % 8:
        pass
    return at // 8 if at > 0 and data[at:] == data[:-at] else 0


def paused_every(pauses: Ints) -> int:
    """After how many turns the pause between two is reliably the longer one; 1 if it never is.

    `pauses` has the time before each turn. Leaving an inner loop and entering it again takes a
    program longer than going round it, which shows an outer loop that does nothing else.
    """
    best, least = 1, math.inf
    sizes = np.arange(2, min(len(pauses) // 3, MAX_PAUSED_TURNS) + 1)
    for size in sizes[len(pauses) % sizes == 0].tolist():
        groups = pauses.reshape(-1, size)[1:]
        heads, others, count = groups[:, :1], groups[:, 1:], len(groups)
        beaten = int(np.sum(others >= heads))
        # At most this is the chance that ranks which are drawn evenly add up to so little.
        ways = math.lgamma(beaten + count + 1) - math.lgamma(beaten + 1) - math.lgamma(count + 1)
        chance = ways - count * math.log(size)
        head, other = np.median(heads), np.median(others)
        if chance < least and any(
            chance <= math.log(most) and head > ratio * other for most, ratio in PAUSE_TESTS
        ):
            best, least = size, chance
    return best


def _shared(one: Ints, other: Ints) -> int:
    """How many values they have in common at their starts."""
    size = min(len(one), len(other))
    return int(np.append(one[:size] == other[:size], False).argmin())
