"""Nest each thread's slices by containment, and find the operator around each."""

from dataclasses import dataclass

import numpy as np

from dltoolkit.ingest.arrays import NONE, Flags, Ints, take
from dltoolkit.ingest.link.intervals import find_parents, nearest, outermost
from dltoolkit.ingest.link.slices import Slices


@dataclass(frozen=True)
class Tree:
    """Links from each slice to itself or its ancestors."""

    parent: Ints
    self_ns: Ints
    op: Ints  # The innermost operator.
    top_op: Ints  # The outermost primitive operator, or else the innermost of any kind.
    top_level: Flags  # No primitive operator is around the slice.
    region: Ints  # The outermost region that claims everything inside it.


def nest(slices: Slices) -> Tree:
    parent = _parents(slices)
    op = nearest(parent, slices.have("kind", "op"))
    top = outermost(parent, slices.have("primitive"))
    return Tree(
        parent=parent,
        self_ns=_self_ns(slices, parent),
        op=op,
        top_op=np.where(top == NONE, op, top),
        top_level=take(top, parent) == NONE,
        region=outermost(parent, slices.have("activity", "input", "compile", "profiler")),
    )


def _parents(slices: Slices) -> Ints:
    start, end = slices.start_ns, slices.end_ns
    # Start and duration are rounded apart, so a child may outlast its parent by one unit.
    tolerance_ns = 1 if (end[:1000] % 1000).any() or (end % 1000).any() else 1000
    need = end - start
    need -= np.minimum(tolerance_ns, need >> 1)
    # A runtime call is timed by another clock than the operators: it belongs where it starts.
    need[slices.have("kind", "runtime") | (need < 1)] = 1
    need += start
    return find_parents(np.diff(slices.track, prepend=NONE) != 0, end, need)


def _self_ns(slices: Slices, parent: Ints) -> Ints:
    # What the runtime notes inside an HLO op, such as a wait for its pool, is the op's own time.
    if (dispatched := slices.dispatched).any():
        parent = np.where(take(dispatched, parent, False) & ~dispatched, NONE, parent)
    dur = np.maximum(slices.dur_ns, 0)
    own = np.append(dur, 0)  # The last stands for the parent `NONE`.
    np.subtract.at(own, parent, dur)
    self_ns: Ints = np.clip(own[:-1], 0, dur, out=own[:-1])
    self_ns[slices.dur_ns == NONE] = NONE
    return self_ns
