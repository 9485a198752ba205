"""Find the user's loop in a trace without markers: the outermost thing that repeats.

The layers of a model repeat as well, and so do the elements of a loop over a tensor. What tells
them from steps is in the dialect's `clue` for each call.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dltoolkit.db.arrays import NONE, Flags, Ints, take
from dltoolkit.ingest.link.dictionary import Dictionary
from dltoolkit.ingest.link.intervals import find
from dltoolkit.ingest.link.repeats import Repeat, Sequence, paused_every, period, running_hash
from dltoolkit.ingest.link.slices import Slices

MIN_COVERED_SHARE = 0.67
# A turn of few calls is a step only if it is long, and the recording holds little else.
FEW_CALLS = 8
LEAST_PLAIN, LEAST_COMPILED = (5, 250_000), (2, 50_000)  # Turns, and nanoseconds for each.
FEW_CALLS_MAX_TURNS = 1000
FEW_CALLS_COVERED_SHARE = 0.9
MODEL_BLOCKS = 24  # More normalizations and attentions than any one layer has.
LOGGED_TURNS = 3
UNSEEN_SHARE = 0.1

_WEIGHTS = ("weights", "block", "embedding")


@dataclass(frozen=True)
class Turns:
    origin: str
    edges_ns: Ints


def of_loop(labels: Dictionary) -> Flags:
    """The labels that `Loop` reads on the main thread."""
    return _calls(labels) | _regions(labels)


def of_backward(labels: Dictionary) -> Flags:
    """The labels that it reads on every thread."""
    return labels.test("kind", "op") & labels.test("phase", "backward")


def _calls(labels: Dictionary) -> Flags:
    """What the program calls. Whatever happens inside is its own affair."""
    test = labels.test
    calls = test("primitive") | test("marks", "call") | test("activity", "input", "compile")
    calls |= test("call", "launch", "copy", "blocking_copy", "sync") | of_backward(labels)
    return calls & ~test("op")


def _regions(labels: Dictionary) -> Flags:
    test = labels.test
    return (test("kind", "op", "annotation") | test("module") | test("source_file")) & ~test("op")


class Loop:
    """What a rank's main thread called, in order, and the regions that it entered on the way."""

    def __init__(self, slices: Slices, track: int) -> None:
        self._slices = slices
        test = slices.labels.test
        rows, self._is_call, self._compiles = self._outermost(track)
        label = self._told_apart(rows)
        # A backward pass counts once, however many nodes it has. So does a wait, which a
        # profiler repeats as it stops.
        kind = of_backward(slices.labels)[label] + 2 * test("call", "sync")[label]
        firsts = np.flatnonzero((kind == 0) | (np.diff(kind, prepend=NONE) != 0))
        self._rows, self._is_call = rows[firsts], self._is_call[firsts]
        self._start_ns = slices.start_ns[self._rows]
        self._end_ns = np.maximum.reduceat(slices.end_ns[rows], firsts) if len(rows) else rows
        self._labels, values = np.unique(label[firsts], return_inverse=True)
        self._sequence = Sequence(values, self._test("call", "sync"))

    def infer(self) -> Turns | None:
        chosen = None
        repeats, again = itertools.tee(self._sequence.repeats())
        for repeat in filter(self._is_step, repeats):
            if chosen is None or self._hides(chosen, repeat):
                chosen = repeat
            if chosen.exact and not self._adds(chosen, "readback").any():
                break
        # Turns that are too small to be steps may still add up to some.
        widened = map(self._widened, [chosen] if chosen else again)
        if (chosen := next(filter(self._is_step, widened), chosen)) is None:
            return None
        return Turns(self._origin(chosen), self._edges_ns(chosen))

    def counted(self, turns: int) -> Turns | None:
        """The loop that ran so many times."""
        if turns == 1 and len(self._rows):
            return Turns("named", np.array([self._start_ns[0], self._end_ns.max()]))
        for repeat in self._sequence.repeats():
            if len(repeat) % turns == 0:
                grouped = repeat.grouped(len(repeat) // turns)
                return Turns("named", self._edges_ns(grouped, every_turn=True))
        return None

    def last_end_ns(self, starts_ns: Ints) -> int:
        """When the last of the turns that start at these times ends, by the calls in the others."""
        places = np.searchsorted(self._start_ns, starts_ns)
        size = np.diff(places)[len(places) > 2 :].max() if len(places) > 1 else len(self._rows)
        return int(self._end_ns[places[-1] :][:size].max(initial=starts_ns[-1]))

    def calls_between(self, edges_ns: Ints) -> Ints:
        return np.diff(self._calls_before[np.searchsorted(self._start_ns, edges_ns)])

    def covers(self, edges_ns: Ints, share: float = MIN_COVERED_SHARE) -> bool:
        """What surrounds the steps, such as a validation pass, must not go unjudged."""
        working = ~self._test("call", "sync")[self._sequence.values]
        first_ns = self._start_ns.min(initial=edges_ns[0])
        last_ns = self._end_ns[working].max(initial=edges_ns[-1])
        return bool(edges_ns[-1] - edges_ns[0] >= share * (last_ns - first_ns))

    def _outermost(self, track: int) -> tuple[Ints, Flags, Ints]:
        """The rows in order, which of them are calls, and apart from them those that compile."""
        s = self._slices
        mine = (s.track == track) & of_loop(s.labels).take(s.label)
        rank = s.tracks.numbers("rank")[track]
        rows = np.flatnonzero(mine | (s.rank == rank) & of_backward(s.labels).take(s.label))
        rows = s.outer_first(rows, s.start_ns[rows])
        is_call = _calls(s.labels)[s.label[rows]]
        ends = np.where(is_call, s.end_ns[rows], s.start_ns[rows[:1]].sum())
        reach = np.append(s.start_ns[rows[:1]], np.maximum.accumulate(ends)[:-1])
        # Times are rounded, so a call may seem to start before the last one has ended.
        outer = s.start_ns[rows] + np.minimum(s.dur_ns[rows], 2 * s.unit_ns) // 2 >= reach
        rows, is_call = rows[outer], is_call[outer]
        label = s.label[rows]
        compiles = s.labels.test("activity", "compile")[label]
        # A region that is entered once says nothing of a repeat, unless it is a module.
        telling = is_call | (np.bincount(label)[label] > 1) | s.labels.test("module")[label]
        return rows[telling & ~compiles], is_call[telling & ~compiles], rows[compiles]

    def _told_apart(self, rows: Ints) -> Ints:
        """The rows' labels. Where no operators were recorded, a launch is known by its kernel."""
        s = self._slices
        label = s.label[rows]
        if s.labels.test("kind", "op").any():
            return label
        kernels = np.flatnonzero(s.have("kind", "kernel") & (s.rank == s.rank[rows[:1]].sum()))
        launches = s.labels.test("call", "launch") & ~s.labels.test("clue", "graph")
        kernel = take(kernels, find(s.correlation[kernels], s.correlation[rows]))
        known = launches[label] & (kernel != NONE) & (s.correlation[rows] != NONE)
        return np.where(known, take(s.label, kernel), label)

    def _test(self, column: str, *values: str) -> Flags:
        """For each value of the sequence."""
        return self._slices.labels.test(column, *values)[self._labels]

    def _count(self, repeat: Repeat, column: str, *values: str) -> int:
        """In a typical turn."""
        return int(repeat.typical[self._test(column, *values)].sum())

    def _is_whole_model(self, repeat: Repeat) -> bool:
        replayed = self._count(repeat, "clue", "graph")
        return bool(
            self._count(repeat, "clue", "embedding")
            or self._count(repeat, "phase", "backward")
            or self._count(repeat, "clue", "block") >= MODEL_BLOCKS
            or (replayed and not self._count(repeat, "clue", *_WEIGHTS))
        )

    def _is_step(self, repeat: Repeat) -> bool:
        share, edges_ns = MIN_COVERED_SHARE, self._edges_ns(repeat, every_turn=True)
        if len(edges_ns) < 3 or self._is_layer(repeat) or self._is_far_ahead(repeat, edges_ns):
            return False
        calls = np.diff(self._calls_before[repeat.edges])
        if np.median(calls) < FEW_CALLS and not self._is_whole_model(repeat):
            if not self._is_long(repeat, edges_ns) or self._shape_period(repeat) != 1:
                return False
            share = FEW_CALLS_COVERED_SHARE
        return self.covers(edges_ns) and calls.sum() >= min(
            share * self._calls_before[-1], self._calls_before[-1] - FEW_CALLS
        )

    def _is_long(self, repeat: Repeat, edges_ns: Ints) -> bool:
        """Whether a turn of few calls is more than one element of a loop over a tensor."""
        turns, least_ns = LEAST_COMPILED if self._count(repeat, "clue", "compiled") else LEAST_PLAIN
        # The host may be ahead, and then waits for all the turns at the end.
        wait_ns = (self._end_ns.max() - edges_ns[-1]) / len(repeat)
        pace_ns = np.median(np.diff(edges_ns)) + wait_ns
        return bool(pace_ns >= least_ns and turns <= len(repeat) <= FEW_CALLS_MAX_TURNS)

    @cached_property
    def _calls_before(self) -> Ints:
        return np.append(0, np.cumsum(self._is_call))

    def _is_layer(self, repeat: Repeat) -> bool:
        """Layers lie inside one module or are each their own, or other weights are applied too."""
        values, edges = self._sequence.values, repeat.edges
        modules = self._test("module")
        begun = np.flatnonzero(modules[values[: edges[1]]])
        if (self._end_ns[begun] > self._start_ns[edges[1]]).any():
            return True
        own = np.flatnonzero((modules & (self._sequence.counts == 1))[values])
        if len(np.unique(np.searchsorted(edges, own, side="right"))) > max(2, len(repeat) // 2):
            return True
        if len(own) > len(repeat) and len(own) == modules[values].sum():  # No module ever recurs.
            return True
        if self._is_whole_model(repeat):
            return False
        places = np.flatnonzero(self._test("clue", *_WEIGHTS)[values])
        outside = (places < edges[0]) | (places >= edges[-1])
        return bool((outside | (repeat.typical[values[places]] == 0)).any())

    def _is_far_ahead(self, repeat: Repeat, edges_ns: Ints) -> bool:
        """The host was far ahead at the end, and nothing says which turn its work is for."""
        test = self._slices.labels.test
        if test("call", "launch").any() or (test("kind", "op") & test("op")).any():
            return False
        waits = self._test("call", "sync")[self._sequence.values[repeat.edges[-1] :]].any()
        late = self._end_ns.max() - edges_ns[-1] > edges_ns[-1] - edges_ns[-2]
        unlinked = test("kind", "kernel").any() and not self._count(repeat, "call", "sync")
        return bool(unlinked and (late or not waits))

    def _adds(self, repeat: Repeat, *clues: str, besides: Repeat | None = None) -> Flags:
        """Which values with these clues a turn has, and a turn of the other repeat lacks."""
        added: Flags = self._test("clue", *clues) & (repeat.typical > 0)
        return added if besides is None else added & (besides.typical == 0)

    def _hides(self, outer: Repeat, inner: Repeat) -> bool:
        """Whether the outer repeat is only something that the real loop does now and then."""
        if len(inner) < LOGGED_TURNS * len(outer):
            return False
        if not outer.exact and self._is_whole_model(inner):
            return True
        logs = self._adds(outer, "readback", besides=inner)
        if not logs.any() or self._adds(outer, *_WEIGHTS, besides=inner).any():
            return False
        # A model's result is read after its last layer, and a log is written after the first step.
        early = logs[self._sequence.values[inner.edges[0] : inner.edges[2]]].any()
        return bool(
            early or self._is_whole_model(inner) or not self._count(inner, "clue", *_WEIGHTS)
        )

    def _shape_period(self, repeat: Repeat) -> int:
        return period(np.diff(self._shape_sums[repeat.edges]))

    @cached_property
    def _shape_sums(self) -> Ints:
        shape = self._slices.shape[self._rows]
        dims = self._slices.shapes.codes("input_dims")
        return running_hash(take(dims, shape))

    def _widened(self, repeat: Repeat) -> Repeat:
        """Turns with the same calls are parts of a longer one if shapes or pauses say so."""
        while repeat.exact and not self._is_whole_model(repeat):
            turns = self._shape_period(repeat)
            if turns < 2 or len(repeat) % turns:
                turns = paused_every(self._pauses_ns(repeat))
            if turns == 1:
                break
            repeat = repeat.grouped(turns)
        return repeat

    def _ends_ns(self, repeat: Repeat) -> Ints:
        edges = repeat.edges
        ends = np.maximum.reduceat(self._end_ns[: edges[-1]], edges[:-1])
        return np.minimum(ends, np.append(self._start_ns[edges[1:-1]], ends[-1]))

    def _pauses_ns(self, repeat: Repeat) -> Ints:
        return np.append(0, self._start_ns[repeat.edges[1:-1]] - self._ends_ns(repeat)[:-1])

    def _edges_ns(self, repeat: Repeat, *, every_turn: bool = False) -> Ints:
        """A turn starts when the one before it ends. The first has what it had to compile."""
        ends, s = self._ends_ns(repeat), self._slices
        compiles = s.start_ns[self._compiles]
        first_ns = compiles.min(initial=self._start_ns[repeat.edges[0]])
        edges = np.append(first_ns, ends)
        pace_ns, pause_ns = np.median(np.diff(ends)), np.median(self._pauses_ns(repeat)[1:])
        # The program's own Python before the first call is not in the trace.
        lacking = pause_ns > UNSEEN_SHARE * pace_ns and ends[0] - first_ns < pace_ns - pause_ns / 2
        return np.unique(edges[1:] if lacking and len(repeat) > 2 and not every_turn else edges)

    def _origin(self, repeat: Repeat) -> str:
        """The best evidence that a turn has of being the whole step."""
        once = repeat.typical == 1
        evidence = {
            "backward": self._test("phase", "backward"),
            "module": self._test("module"),
            "graph": self._test("clue", "graph"),
            "compiled": self._test("clue", "compiled"),
            "annotation": self._test("kind", "annotation"),
            "function": self._test("source_function") & self._test("kind", "python"),
            "weights": self._test("clue", "embedding"),
            "sync": self._test("call", "sync"),
        }
        return next((name for name, has in evidence.items() if (has & once).any()), "repetition")
