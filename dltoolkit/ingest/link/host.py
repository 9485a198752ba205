"""Flatten a rank's threads into one timeline that says what the host was doing at each moment.

The threads with a role take turns (the main thread waits while another runs the backward
pass), so the open event that started last is the one that counts. A collective on a background
thread counts only while no operator runs. XLA's operators on a CPU run beside the program that
dispatched them, as a device's would: while one runs it counts, whatever the program does.
"""

from dataclasses import dataclass

import numpy as np

from dltoolkit.db.arrays import NONE, Flags, Ints, take
from dltoolkit.ingest.link.intervals import running_at
from dltoolkit.ingest.link.launches import COPY, SYNC, Launches
from dltoolkit.ingest.link.nest import Tree
from dltoolkit.ingest.link.part import Part
from dltoolkit.ingest.link.slices import Slices
from dltoolkit.ingest.link.steps import RankSteps, Steps
from dltoolkit.ingest.link.threads import MAIN, Census

LONG_CALL_NS = 1_000_000
_REGIONS = ("input", "compile", "profiler")
_CALLS = ("runtime", "alloc", "sync", "copy")
ACTIVITIES = ("python", "operator", "communication", "gc", "driver", *_CALLS, *_REGIONS)
PYTHON = ACTIVITIES.index("python")


@dataclass(frozen=True)
class Spans:
    """One rank's timeline."""

    rank: int
    start_ns: Ints
    dur_ns: Ints
    event: Ints
    step: Ints
    activity: Ints  # An index in `ACTIVITIES`.


def flatten(
    part: Part, launches: Launches, census: Census, roles: Ints, steps: Steps
) -> list[Spans]:
    slices, ranks = part.slices, census.tracks.numbers("rank")
    activity = _activities(slices, part.tree, launches)
    role = roles.astype(np.int8).take(slices.track)
    named = _worth_naming(slices, part.tree, launches, role)
    background = (role == NONE) & slices.have("activity", "communication")
    nothing = np.empty(0, np.int64)
    spans = []
    for rank in sorted({*ranks[roles != NONE].tolist(), *steps}):
        own_steps = steps.get(rank, RankSteps("", nothing, nothing, nothing))
        first_ns, last_ns = census.host_work((ranks == rank) & (roles != NONE))
        first_ns = max(int(own_steps.start_ns.min(initial=first_ns)), part.start_ns)
        last_ns = min(int(own_steps.end_ns.max(initial=last_ns)), part.end_ns)
        if first_ns < last_ns:
            mine = slices.rank == rank
            own, collectives = (np.flatnonzero(mine & kind) for kind in (named, background))
            bounds = first_ns, last_ns
            spans.append(_timeline(slices, rank, own, collectives, activity, own_steps, bounds))
    return spans


def _activities(slices: Slices, tree: Tree, launches: Launches) -> Ints:
    """What the host is doing while each slice is the innermost. Later tests overrule earlier."""
    tests = {
        "operator": slices.have("kind", "op") | slices.have("activity", "operator"),
        "communication": slices.have("activity", "communication"),
        "runtime": slices.have("kind", "runtime"),
        "alloc": slices.have("call", "alloc"),
        "sync": launches.blocking == SYNC,
        "copy": launches.blocking == COPY,
        "driver": slices.have("activity", "driver"),
        **{name: take(slices.have("activity", name), tree.region, False) for name in _REGIONS},
    }
    # The compiler makes so many objects that collecting them is part of its cost.
    tests["gc"] = slices.have("activity", "gc") & ~tests["compile"]
    activity = np.full(len(slices), PYTHON, np.int8)
    for name, test in tests.items():
        activity[test] = ACTIVITIES.index(name)
    return activity


def _worth_naming(slices: Slices, tree: Tree, launches: Launches, role: Ints) -> Flags:
    """The operators that the program called, the user's frames, regions, and the calls that block
    or take long. Everything else is part of one of those."""
    long = slices.dur_ns >= LONG_CALL_NS
    named: Flags = (
        slices.have("activity") | (launches.blocking != NONE) | slices.have("call", "alloc")
    )
    named |= (
        slices.have("kind", "op", "annotation") & tree.top_level & ~slices.have("marks", "step")
    )
    named |= slices.have("kind", "runtime") & (long | (tree.op == NONE))
    frames = slices.have("kind", "python") & tree.top_level & (long | slices.have("source_file"))
    named |= frames & ((role == MAIN) | (tree.op != NONE))
    # A collection stops every thread, whichever one runs it. Records of overhead have none.
    named &= role != NONE
    named |= slices.have("activity", "gc")
    named |= slices.have("kind", "profiler") & slices.have("activity")
    named &= slices.dur_ns > 0
    return named


def _timeline(
    slices: Slices,
    rank: int,
    own: Ints,
    collectives: Ints,
    activity: Ints,
    steps: RankSteps,
    bounds: tuple[int, int],
) -> Spans:
    def edges(rows: Ints) -> list[Ints]:
        return [slices.start_ns[rows], slices.end_ns[rows]]

    def running(rows: Ints) -> Ints:
        rows = slices.outer_first(rows, slices.start_ns[rows])
        return take(rows, running_at(slices.start_ns[rows], slices.end_ns[rows], starts))

    times = np.concatenate([*edges(own), *edges(collectives), steps.start_ns, steps.end_ns, bounds])
    times = np.sort(times[(times >= bounds[0]) & (times <= bounds[1])])
    times = times[np.diff(times, prepend=times[:1] - 1) > 0]
    starts = times[:-1]

    dispatched = slices.dispatched[own]
    event, collective = running(own[~dispatched]), running(collectives)
    waiting = take(activity, event, PYTHON) == PYTHON
    event = np.where(waiting & (collective != NONE), collective, event)
    if dispatched.any():
        operator = running(own[dispatched])
        event = np.where(operator != NONE, operator, event)
    step = steps.at(starts)
    new = (np.diff(event, prepend=NONE - 1) != 0) | (np.diff(step, prepend=NONE - 1) != 0)
    dur_ns = np.diff(np.append(starts[new], times[-1:]))
    return Spans(
        rank, starts[new], dur_ns, event[new], step[new], take(activity, event[new], PYTHON)
    )
