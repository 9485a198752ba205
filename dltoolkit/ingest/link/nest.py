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
    start, end = slices.start_ns, slices.end_ns
    dur = end - start
    # Start and duration are rounded apart, so a child may outlast its parent by one unit.
    tolerance_ns = 1 if (end[:1000] % 1000).any() or (end % 1000).any() else 1000
    # A runtime call is timed by another clock than the operators: it belongs where it starts.
    need = np.where(slices.have("kind", "runtime"), 0, dur - np.minimum(tolerance_ns, dur >> 1))
    first = np.diff(slices.track, prepend=NONE) != 0
    parent = find_parents(first, end, start + np.maximum(need, 1))

    inner = np.zeros(len(slices) + 1, np.int64)
    np.add.at(inner, parent, dur)
    op = nearest(parent, slices.have("kind", "op"))
    top = outermost(parent, slices.have("primitive"))
    return Tree(
        parent=parent,
        self_ns=np.where(slices.dur_ns == NONE, NONE, np.clip(dur - inner[:-1], 0, dur)),
        op=op,
        top_op=np.where(top == NONE, op, top),
        top_level=take(top, parent) == NONE,
        region=outermost(parent, slices.have("activity", "input", "compile", "profiler")),
    )
