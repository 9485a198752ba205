"""Find each rank's steps: from its markers, or else from what repeats."""

from dataclasses import dataclass

import numpy as np

from dltoolkit.db.arrays import Flags, Ints, take
from dltoolkit.ingest.link.intervals import running_at
from dltoolkit.ingest.link.slices import Slices
from dltoolkit.ingest.link.threads import MAIN

MAX_ANCHORS_PER_STEP = 4
MIN_OPS_PER_STEP = 8
MIN_COVERED_SHARE = 0.67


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


def find_steps(slices: Slices, roles: Ints) -> Steps:
    markers = np.flatnonzero(slices.have("marks", "step") & (slices.dur_ns > 0))
    steps = {
        int(rank): _marked(slices, markers[slices.rank[markers] == rank])
        for rank in np.unique(slices.rank[markers])
    }
    if len(dispatched := np.flatnonzero(slices.dispatched)):
        for rank in list(steps):
            mine = dispatched[slices.rank[dispatched] == rank]
            if paced := _paced(slices, mine, steps.pop(rank)):
                steps[rank] = paced
    ranks = slices.tracks.numbers("rank")
    for track in np.flatnonzero(roles == MAIN):
        if ranks[track] not in steps:
            rows = np.flatnonzero(_of_loop(slices).take(slices.label) & (slices.track == track))
            origin, edges = _infer(slices, rows)
            # What follows the last step, such as a validation pass, must not go unjudged.
            whole_ns = slices.end_ns[rows].max(initial=0) - slices.start_ns[rows[:1]].sum()
            if len(edges) > 2 and edges[-1] - edges[0] >= MIN_COVERED_SHARE * whole_ns:
                numbers = np.arange(len(edges) - 1)
                steps[int(ranks[track])] = RankSteps(origin, numbers, edges[:-1], edges[1:])
    return steps


def also_needed(marks: Slices, roles: Ints) -> tuple[Flags, Flags]:
    """The labels and the tracks of the slices that `find_steps` reads besides these."""
    test = marks.labels.test
    marked = marks.rank[marks.have("marks", "step") & (marks.dur_ns > 0)]
    if (unmarked := (roles == MAIN) & ~np.isin(marks.tracks.numbers("rank"), marked)).any():
        return _of_loop(marks) & ~test("marks"), unmarked
    return test("kind", "op") & test("op") & ~test("marks"), np.ones(len(roles), bool)


def _of_loop(slices: Slices) -> Flags:
    test = slices.labels.test
    return test("kind", "op") | test("marks") | test("module")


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


def _infer(slices: Slices, rows: Ints) -> tuple[str, Ints]:
    """What a thread's steps are inferred from, and their edges."""
    label, start, end = slices.label[rows], slices.start_ns[rows], slices.end_ns[rows]
    for origin in ("optimizer", "loader"):
        anchors = np.flatnonzero(slices.labels.test("marks", origin)[label])
        if len(anchors) < 2:
            continue
        # Wrappers nest their markers, and a step may use several optimizers or loaders.
        reach = np.maximum.accumulate(end[anchors])
        anchors = anchors[np.append(True, start[anchors][1:] >= reach[:-1])]
        per_step = _cycle(np.diff(anchors) << 32 | label[anchors][1:])
        if origin == "optimizer":
            edges = np.append(start[0], end[anchors[per_step - 1 :: per_step]])
        else:
            edges = np.append(start[anchors[::per_step]], end.max())
        if len(edges := np.unique(edges)) > 2:
            return origin, edges
    # Modules count too, so that layers with the same operators differ.
    ops = np.flatnonzero(~slices.labels.test("marks")[label])
    period = _exact_period(label[ops])
    if period < MIN_OPS_PER_STEP:
        return "", start[:0]
    return "repetition", np.unique(np.append(start[ops[::period]], end[ops].max()))


def _cycle(values: Ints) -> int:
    """The short period with which `values` repeat, the first few aside; 1 if there is none."""
    for period in range(1, MAX_ANCHORS_PER_STEP + 1):
        settled = values[period:]  # The first step also creates the optimizer's state.
        if len(settled) > period and np.array_equal(settled[period:], settled[:-period]):
            return period
    return 1


def _exact_period(values: Ints) -> int:
    """The length of the shortest block of which `values` is two or more copies; 0 if none.

    Anything looser would take a model's layers for steps.
    """
    data = values.astype(np.int32).tobytes()
    offset = (data + data).find(data, 1)
    return offset // 4 if 0 < offset < len(data) and offset % 4 == 0 else 0
