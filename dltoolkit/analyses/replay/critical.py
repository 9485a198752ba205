"""The critical path of a replay, and the slack of everything else."""

from dataclasses import dataclass

import numpy as np

from dltoolkit.analyses.replay.columns import NONE, Array, Columns, at_or_before, join, least_at
from dltoolkit.analyses.replay.engine import Durations, Engine
from dltoolkit.analyses.replay.graph import DependencyGraph
from dltoolkit.analyses.replay.records import CAUSES, COLLECTIVE, KERNEL, TRANSFER

PATH_CAUSES = (*CAUSES, "memory", "queued", "unseen")
LAPS = 3  # The middle one has settled, and has a lap after it to hold up.
TIE_NS = 0.01


@dataclass(frozen=True)
class Schedule:
    """One lap of a replay."""

    graph: DependencyGraph
    durations: Durations
    weights: Array
    earliest: Array
    latest: Array  # That delays the end of the run by nothing.


def schedule(engine: Engine, durations: Durations, repeats: bool) -> Schedule:
    graph, carried = engine.graph, engine.graph.carried
    weights = engine.weights(durations)
    listed = weights.tolist()
    laps = [engine.earliest(listed, carried.first)]
    for _ in range(LAPS - 1 if repeats else 0):
        laps.append(engine.earliest(listed, laps[-1][carried.out]))
    block = graph.lanes.block[carried.lane]
    ends = np.full(block.max() + 1, -np.inf)
    np.maximum.at(ends, block, laps[-1][carried.out])
    latest = engine.latest(listed, ends[block])
    if repeats:
        latest = engine.latest(listed, latest[carried.into])
    return Schedule(graph, durations, weights, laps[len(laps) // 2], latest)


def path(lap: Schedule) -> Columns:
    """Its stretches: `lane`, `start`, `dur`, `per_step`, `cause`, and a `piece` or `work` row."""
    graph = lap.graph
    edges, work, lanes = graph.edges[_critical_edges(lap)], graph.work, graph.lanes

    host = edges[edges.until > edges.since]
    cuts = np.sort(np.concatenate([graph.pieces.place, host.since, host.until]))
    dur, piece = np.diff(cuts, append=cuts[-1]), at_or_before(graph.pieces.place, cuts)
    on_path = ~np.isnan(least_at(host, np.zeros(len(host)), cuts))
    pieces = graph.pieces[piece]
    on_host = Columns(
        lane=pieces.lane,
        start=cuts - lanes.base[pieces.lane],
        dur=dur * lap.durations.host[piece] / np.maximum(pieces.dur, 1),
        cause=pieces.cause,
        piece=piece,
        work=np.full(len(piece), NONE),
    )[on_path]

    # A call may return before its transfer has ended: only the part before that is on the path.
    ran = edges[edges.work != NONE]
    kind, dur = work.kind[ran.work], lap.durations.device[ran.work]
    named = np.select([kind == KERNEL, kind >= COLLECTIVE], ["compute", "communication"], "memory")
    ending = work.stop[ran.work] - dur
    on_device = _work_rows(graph, ran.work, ending, dur + np.minimum(ran.lag, 0), named)

    starting = edges[np.isin(edges.b, work.node)]
    rows = np.searchsorted(work.node, starting.b)
    lag = starting.lag * lap.durations.present[rows]
    staged = np.where(work.kind[rows] == TRANSFER, "copy", "unseen")
    named = np.where(work.staging[rows] * 2 > lag, staged, "queued")
    delays = _work_rows(graph, rows, work.start[rows] - lag, lag, named)

    found = join([on_host, on_device, delays])
    weight = np.bincount(lanes.block, lanes.weight)[lanes.block[found.lane]]
    return found.plus(per_step=found.dur * weight)[found.dur >= 1]


def _work_rows(
    graph: DependencyGraph, rows: Array, start: Array, dur: Array, causes: Array
) -> Columns:
    return Columns(
        lane=graph.work.lane[rows].astype(int),
        start=start,
        dur=dur,
        cause=np.array([PATH_CAUSES.index(cause) for cause in causes], int),
        piece=np.full(len(rows), NONE),
        work=rows,
    )


def _critical_edges(lap: Schedule) -> Array:
    """Back from each block's most urgent end, along the edges that set each node's time."""
    graph, edges, carried = lap.graph, lap.graph.edges, lap.graph.carried
    binding = np.flatnonzero(lap.earliest[edges.a] + lap.weights >= lap.earliest[edges.b] - TIE_NS)
    set_by = np.full(graph.nodes, NONE)
    set_by[edges.b[binding]] = binding
    room = np.where(carried.ends, (lap.latest - lap.earliest)[carried.out], np.inf)
    blocks, found = graph.lanes.block[carried.lane], []
    for block in range(blocks.max() + 1):
        node = carried.out[np.argmin(np.where(blocks == block, room, np.inf))]
        while (edge := set_by[node]) != NONE:
            found.append(edge)
            node = edges.a[edge]
    return np.array(found, int)


def slack(lap: Schedule) -> Columns:
    """For each operator call and piece of device work: as `path`, with `slack` for `cause`."""
    graph, edges, work = lap.graph, lap.graph.edges, lap.graph.work
    room = lap.latest[edges.b] - lap.weights - lap.earliest[edges.a]
    piece = np.flatnonzero(graph.pieces.is_op)
    pieces = graph.pieces[piece]
    key = pieces.event_id * len(graph.lanes) + pieces.lane
    _, first, call = np.unique(key, return_index=True, return_inverse=True)
    least = np.full(len(first), np.inf)
    np.fmin.at(least, call, least_at(edges, room, pieces.place))
    on_host = Columns(
        lane=pieces.lane[first],
        start=(pieces.place - graph.lanes.base[pieces.lane])[first],
        dur=np.bincount(call, pieces.dur, len(first)),
        slack=least,
        piece=piece[first],
        work=np.full(len(first), NONE),
    )
    rows = np.flatnonzero(~work.earlier & (work.row != NONE))
    on_device = Columns(
        lane=work.lane[rows].astype(int),
        start=work.start[rows],
        dur=(work.stop - work.start)[rows],
        slack=(lap.latest - lap.earliest)[work.node[rows]],
        piece=np.full(len(rows), NONE),
        work=rows,
    )
    return join([on_host, on_device])
