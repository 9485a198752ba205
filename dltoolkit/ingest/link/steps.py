"""Find each rank's steps: as the user named them, from its markers, or else from what repeats."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dltoolkit.db.arrays import Flags, Ints, take
from dltoolkit.ingest.link.dictionary import Dictionary
from dltoolkit.ingest.link.intervals import pack, running_at
from dltoolkit.ingest.link.loop import Loop, Turns, of_backward, of_loop
from dltoolkit.ingest.link.repeats import period
from dltoolkit.ingest.link.slices import Slices
from dltoolkit.ingest.link.threads import MAIN, Census
from dltoolkit.ingest.stage import Options, Stage

MAX_ANCHORS_PER_STEP = 12
FEW_ANCHORS = 4
FILLED_SHARE = 0.9
EMPTY_TURN_RATIO = 4
MAX_SUGGESTED = 8


@dataclass(frozen=True)
class RankSteps:
    """In order, and without overlap."""

    origin: str
    number: Ints
    start_ns: Ints
    end_ns: Ints

    def at(self, times: Ints) -> Ints:
        return take(self.number, running_at(self.start_ns, self.end_ns, times))


Steps = dict[int, RankSteps]  # By rank; ranks without steps are absent.


def find_steps(slices: Slices, census: Census, roles: Ints, stage: Stage) -> Steps:
    told = _is_told(stage.options)
    markers = np.flatnonzero(slices.have("marks", "step") & (slices.dur_ns > 0) & (not told))
    steps = {
        int(rank): _marked(slices, markers[slices.rank[markers] == rank])
        for rank in np.unique(slices.rank[markers])
    }
    ranks = slices.tracks.numbers("rank")
    for track in np.flatnonzero(roles == MAIN).tolist():
        if ranks[track] in steps or (not told and census.is_one_of_several(track)):
            continue
        turns = _told(slices, track, stage) if told else _inferred(slices, track)
        if turns and len(turns.edges_ns) > 1:
            edges, numbers = turns.edges_ns, np.arange(len(turns.edges_ns) - 1)
            steps[int(ranks[track])] = RankSteps(turns.origin, numbers, edges[:-1], edges[1:])
    if told and not steps:
        raise stage.refusal("has no thread that runs a loop, so its steps cannot be named.")
    if len(dispatched := np.flatnonzero(slices.dispatched)):
        for rank in list(steps):
            mine = dispatched[slices.rank[dispatched] == rank]
            if paced := _paced(slices, mine, steps.pop(rank)):
                steps[rank] = paced
    return steps


def also_needed(marks: Slices, roles: Ints, options: Options) -> Callable[[Ints, Ints], Flags]:
    """Which slices, by label and track, `find_steps` reads besides these."""
    labels = marks.labels
    anywhere = labels.test("kind", "op") & labels.test("op")
    marked = marks.rank[marks.have("marks", "step") & (marks.dur_ns > 0) & (not _is_told(options))]
    unmarked = (roles == MAIN) & ~np.isin(marks.tracks.numbers("rank"), marked)
    if unmarked.any():
        anywhere |= of_backward(labels) | _called(labels, options.step)
        anywhere |= labels.test("kind", "kernel") & (not labels.test("kind", "op").any())
    on_main, other = of_loop(labels), ~labels.test("marks")
    return lambda label, track: other[label] & (anywhere[label] | on_main[label] & unmarked[track])


def _is_told(options: Options) -> bool:
    return options.step is not None or options.step_count is not None


def _marked(slices: Slices, markers: Ints) -> RankSteps:
    """Markers count on the one thread that has most, which is a host thread if any has some."""
    on_host = ~slices.labels.test("kind", "device_annotation")[slices.label[markers]]
    markers = markers[on_host] if on_host.any() else markers
    markers = markers[slices.track[markers] == np.bincount(slices.track[markers]).argmax()]
    reach = np.maximum.accumulate(slices.end_ns[markers])
    markers = markers[np.append(True, reach[1:] > reach[:-1])]  # Not those inside another.
    numbers = slices.labels.numbers("step")[slices.label[markers]]
    if numbers.min() < 0 or len(np.unique(numbers)) < len(numbers):
        numbers = np.arange(len(markers))
    start, end = slices.start_ns[markers], slices.end_ns[markers]
    return RankSteps("marker", numbers, start, np.minimum(end, np.append(start[1:], end[-1])))


def _paced(slices: Slices, ops: Ints, marked: RankSteps) -> RankSteps | None:
    """Steps that only dispatch their operators end when those do. None if that cannot be told."""
    ops = ops[slices.start_ns[ops] >= marked.start_ns[0]]
    if np.sum(slices.start_ns[ops] >= marked.end_ns[-1]) * 3 <= len(ops):
        return marked
    if len(ops) % len(marked.number):
        return None
    ends = np.sort(slices.end_ns[ops]).reshape(len(marked.number), -1)[:, -1]
    ends = np.maximum(ends, marked.end_ns)
    return RankSteps("dispatch", marked.number, np.append(marked.start_ns[0], ends[:-1]), ends)


def _inferred(slices: Slices, track: int) -> Turns | None:
    """An optimizer, a loader or an annotation with a step's name says more than a repeat does."""
    loop = Loop(slices, track)
    rows = np.flatnonzero((slices.track == track) & of_loop(slices.labels).take(slices.label))
    if len(numbered := _numbered(slices, rows)) > 1:
        return Turns("annotation", _started_by(slices, numbered, loop))
    updates, fetches, regions = (
        _outermost(slices, rows[slices.labels.test(column, word)[slices.label[rows]]])
        for column, word in (("marks", "optimizer"), ("marks", "loader"), ("clue", "turn"))
    )
    found = []
    if len(updates) > 1:
        each = max(_per_step(slices, rows, updates), _between(updates, fetches))
        ends = slices.end_ns[updates[each - 1 :: each]]
        found.append(Turns("optimizer", np.unique(np.append(slices.start_ns[rows[0]], ends))))
    if len(fetches) > 1:
        starts = slices.start_ns[fetches[:: _per_step(slices, rows, fetches)]]
        edges = np.unique(np.append(starts, slices.end_ns[rows].max()))
        # A loader that works one batch ahead fetches twice before its first step.
        calls = loop.calls_between(edges)
        if len(calls) > 1 and calls[0] * EMPTY_TURN_RATIO < calls[1]:
            edges = np.delete(edges, 1)
        found.append(Turns("loader", edges))
    if turns := next((turns for turns in found if len(turns.edges_ns) > 2), None):
        return turns if loop.covers(turns.edges_ns) else None
    if len(regions) > 1 and loop.covers(edges := _started_by(slices, regions, loop)):
        return Turns("annotation", edges)
    turns = loop.infer()
    return None if turns and _is_in_update(slices, turns, updates) else turns


def _is_in_update(slices: Slices, turns: Turns, updates: Ints) -> bool:
    """An optimizer goes through its tensors. Only one that evaluates the model has real steps."""
    first_ns, last_ns = turns.edges_ns[[1, -2]]
    around = (slices.start_ns[updates] <= first_ns) & (slices.end_ns[updates] >= last_ns)
    return turns.origin != "backward" and bool(around.any())


def _numbered(slices: Slices, rows: Ints) -> Ints:
    """The ranges with which the program counts its steps. If it has several in each, the first."""
    turns = _outermost(slices, rows[slices.labels.test("marks", "turn")[slices.label[rows]]])
    firsts = turns[np.diff(slices.labels.numbers("step")[slices.label[turns]], prepend=-1) != 0]
    return firsts if len(firsts) * 2 <= len(turns) else turns


def _outermost(slices: Slices, rows: Ints) -> Ints:
    """Wrappers nest their markers, and functions call themselves."""
    reach = np.maximum.accumulate(slices.end_ns[rows])
    return np.append(rows[:1], rows[1:][slices.start_ns[rows[1:]] >= reach[:-1]])


def _per_step(slices: Slices, rows: Ints, anchors: Ints) -> int:
    """How many optimizers or loaders a step uses, by the period of their names and of the backward
    passes between them. Validation has none, so it is not taken for part of a longer step."""
    mine = slices.rank == slices.rank[anchors[0]]
    nodes_ns = np.sort(slices.start_ns[of_backward(slices.labels).take(slices.label) & mine])
    label = slices.label[anchors]
    if len(nodes_ns):
        nodes = np.diff(np.searchsorted(nodes_ns, slices.start_ns[anchors]), prepend=0)
        pattern, most = pack(label, nodes), MAX_ANCHORS_PER_STEP
    else:
        pattern, most = pack(label, np.diff(np.searchsorted(rows, anchors), prepend=0)), FEW_ANCHORS
    # The first few also set things up.
    periods = (period(pattern[skipped:]) for skipped in (0, 1, len(pattern) // 3))
    each = next((each for each in periods if 0 < each <= most), 0) or period(label)
    return each if 0 < each <= MAX_ANCHORS_PER_STEP else 1


def _between(updates: Ints, fetches: Ints) -> int:
    """How many updates follow each fetch, if that is always the same few; else 1."""
    counts = np.diff(np.searchsorted(updates, fetches))
    counts = counts[counts > 0]
    steady = len(counts) and (counts == counts[0]).all() and counts[0] <= MAX_ANCHORS_PER_STEP
    return int(counts[0]) if steady else 1


def _started_by(slices: Slices, anchors: Ints, loop: Loop) -> Ints:
    """The edges of steps that go from the start of one anchor to that of the next."""
    start, end = slices.start_ns[anchors], slices.end_ns[anchors]
    filled = np.sum((end - start)[:-1]) >= FILLED_SHARE * (start[-1] - start[0]) > 0
    return np.unique(np.append(start, end[-1] if filled else max(end[-1], loop.last_end_ns(start))))


def _told(slices: Slices, track: int, stage: Stage) -> Turns:
    """The steps by the user's word: the name of what starts each, their number, or both."""
    name, count, loop = stage.options.step, stage.options.step_count, Loop(slices, track)
    if name is None:
        if turns := loop.counted(count or 1):
            return turns
        raise stage.refusal(
            f"nothing in it repeats {count:,} times, or a multiple of that. Name what starts a "
            f"step instead, with --step.{_suggestions(slices, track)}"
        )
    rank = slices.tracks.numbers("rank")[track]
    rows = np.flatnonzero(_called(slices.labels, name).take(slices.label) & (slices.rank == rank))
    if not len(rows):
        raise stage.refusal(
            f"has no annotation, function or operator called {name!r}.{_suggestions(slices, track)}"
        )
    rows = _outermost(slices, slices.outer_first(rows, slices.start_ns[rows]))
    if len(rows) % (count or 1):
        raise stage.refusal(f"{name!r} occurs {len(rows):,} times, which is not {count:,} steps.")
    return Turns("named", _started_by(slices, rows[:: len(rows) // count if count else 1], loop))


def _called(labels: Dictionary, name: str | None) -> Flags:
    """The host's labels with this name, or of a function with it. A star matches anything."""
    found = np.zeros(len(labels), bool)
    if name is not None:
        pattern = re.compile(r"(.*[ :])?" + ".*".join(map(re.escape, name.split("*"))), re.DOTALL)
        names = labels.table["name"].to_pylist()
        found[:] = [text is not None and bool(pattern.fullmatch(text)) for text in names]
    return found & labels.test("kind", "op", "annotation", "python", "runtime")


def _suggestions(slices: Slices, track: int) -> str:
    """What is rarest among the things that recur is likeliest to occur once in a step."""
    labels = slices.labels
    counts = np.bincount(slices.label[slices.track == track], minlength=len(labels))
    recurring = np.flatnonzero((counts > 1) & of_loop(labels))
    names = labels.table["name"]
    rarest = sorted((int(counts[label]), str(names[int(label)])) for label in recurring)
    lines = "".join(f"\n  {name} ({count:,} times)" for count, name in rarest[:MAX_SUGGESTED])
    return f" These recur:{lines}" if lines else ""
