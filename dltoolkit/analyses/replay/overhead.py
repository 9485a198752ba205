"""Take the profiler's own cost out of the hosts' work."""

import numpy as np

from dltoolkit.analyses.replay.columns import Array, at_or_before, fetch
from dltoolkit.analyses.replay.engine import Durations, recorded
from dltoolkit.analyses.replay.graph import DependencyGraph
from dltoolkit.analyses.replay.records import CAUSES
from dltoolkit.analyses.replay.sample import Sample
from dltoolkit.db.database import literal
from dltoolkit.store.analysis import Tables

MOST_EVENT_NS = 10_000  # More than recording one event ever costs.
MOST_SHARE = 0.7  # Of a piece: calling an operator is never free.
ROUNDS = 4

_EVENTS = "(FROM events WHERE kind IN ('op', 'annotation', 'python', 'runtime'))"

# `profiler_overhead` knows only PyTorch. A recording of JAX has the measured step too.
_OVERHEADS = """
SELECT rank, overhead_ns FROM profiler_overhead WHERE run_id = {0}
UNION SELECT rank, overhead_ns FROM unprofiled_steps WHERE run_id = {0}"""


def unprofiled(tables: Tables, sample: Sample, graph: DependencyGraph) -> Durations:
    """The overhead is shared out by the events that each piece of the timeline recorded."""
    durations, pieces = recorded(graph), graph.pieces
    durations.host[pieces.cause == CAUSES.index("profiler")] = 0
    rows = tables.rows(_OVERHEADS.format(literal(sample.run_id)))
    overheads = {row["rank"]: row for row in rows if (row["overhead_ns"] or 0) > 0}
    if not overheads:
        return durations
    events = fetch(
        tables, f"SELECT lane, e.start_ns - from_ns AS start FROM {sample.within(_EVENTS)}"
    )
    places = np.sort(graph.lanes.base[events.lane.astype(int)] + events.start)
    counts = np.bincount(at_or_before(pieces.place, places), minlength=len(pieces))
    # The Python between two events holds the end of one and the start of the other.
    counts = (counts + 0.5) * (durations.host > 0)
    bounds = np.searchsorted(pieces.lane, np.arange(len(sample.lanes) + 1))
    for lane, first, end in zip(sample.lanes, bounds, bounds[1:], strict=False):
        if row := overheads.get(lane.rank):
            host = durations.host[first:end]
            total = row["overhead_ns"] * len(lane.starts_ns)
            # What the events cannot explain stays. Writing the trace changes the heap, so the
            # unprofiled steps after it may be spared page faults that a real run has.
            host -= _shared(total, counts[first:end], host * MOST_SHARE)
    return durations


def _shared(total: float, counts: Array, room: Array) -> Array:
    """`total` in proportion to `counts`, as far as there is `room`."""
    room = np.minimum(room, counts * MOST_EVENT_NS)
    taken = np.zeros(len(room))
    for _ in range(ROUNDS):
        open_counts = counts * (taken < room)
        each = (total - taken.sum()) / max(open_counts.sum(), 1)
        taken = np.minimum(taken + each * open_counts, room)
    return taken
