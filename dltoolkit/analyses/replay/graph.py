"""The dependency graph of the sampled steps.

A node is a moment: the start of a lane, the end of one of its host's waits, the start of a piece
of device work, or the last rank's arrival at a collective. An edge says that one moment comes at
least so long after another: by the host's work between two places on its timeline, by the length
of a piece of device work, and by a latency. No edge holds a wait that was recorded.
"""

from dataclasses import dataclass, replace

import numpy as np

from dltoolkit.analyses.replay.columns import NONE, Array, Columns, at_or_before, join
from dltoolkit.analyses.replay.records import COLLECTIVE, HOST_COLLECTIVE, Records
from dltoolkit.analyses.replay.sample import Sample, WithheldError
from dltoolkit.analyses.replay.streams import Streams, link_streams
from dltoolkit.analyses.replay.waits import Waits, find_waits


@dataclass(frozen=True)
class DependencyGraph:
    """Lanes lie end to end on one axis, so that a `place` is a lane's time plus its `base`."""

    nodes: int
    lanes: Columns  # `base`, `length`, `weight`, `block`, and the node of the `start`.
    pieces: Columns  # Of the hosts' timelines: `place`, `dur`, `waiting`, `span`, `cause`, `step`.
    work: Columns  # As in `Streams`, with `node`, `dur`, `place`, `step` and `blind`.
    waits: Columns  # As in `Waits`, with `place` and `node`.
    edges: Columns  # `a` to `b`, in playing order: `lag`, `since`, `until`, `work`, `wait`.
    carried: Columns  # What one lap leaves for the next: `out` to `into`; `first`, `last`, `lane`.


def build(sample: Sample, records: Records) -> DependencyGraph:
    lanes, pieces, works, waits, edges, carried = [], [], [], [], [], []
    base, node, work_row, wait_row = 0.0, 0, 0, 0
    for number, lane in enumerate(sample.lanes):
        spans, calls = records.spans.of_lane(number), records.calls.of_lane(number)
        if not len(spans):
            spans = Columns(**{name: np.zeros(1) for name in vars(spans)})
        stated = records.sync_records and records.sync_records.of_lane(number)
        streams = link_streams(records.work.of_lane(number), calls, stated, not sample.repeats)
        waiting = find_waits(streams, spans, calls, stated)
        length = float(lane.to_ns - lane.from_ns)
        if not sample.has_steps:
            length = max(spans.stop[-1], np.max(streams.work.ready, initial=0))
        starts = np.array([start - lane.from_ns for start in lane.starts_ns])

        own = _pieces(spans, waiting, length)
        first_span = np.searchsorted(records.spans.lane, number)
        pieces.append(
            own.plus(
                place=own.place + base,
                span=np.where(own.span == NONE, NONE, own.span + first_span),
                lane=np.full(len(own), number),
                step=at_or_before(starts, own.place),
            )
        )
        work, times = streams.work, waiting.times
        host = node + np.arange(len(times) + 2)  # The start, each wait's end, and the end.
        work = work.plus(node=host[-1] + 1 + np.arange(len(work)))
        links, carry = _lane_edges(streams, waiting, host, work.node, length)
        edges.append(
            links.plus(
                since=links.since + base,
                until=links.until + base,
                work=np.where(links.work == NONE, NONE, links.work + work_row),
                wait=np.where(links.wait == NONE, NONE, links.wait + wait_row),
            )
        )
        carried.append(carry.plus(lane=np.full(len(carry), number)))
        works.append(
            work.plus(
                place=np.clip(work.ready, 0, length) + base,
                dur=np.where(work.earlier, 0, work.stop - work.start),
                step=at_or_before(starts, work.ready),
            )
        )
        waits.append(
            times.plus(place=times.stop + base, node=host[1:-1], lane=np.full(len(times), number))
        )
        facts = {"base": base, "length": length, "weight": lane.weight, "block": lane.block}
        lanes.append(Columns(**{k: np.array([v]) for k, v in (facts | {"start": node}).items()}))
        base, node = base + length + 1, max(int(carry.out.max()), host[-1] + len(work)) + 1
        work_row, wait_row = work_row + len(work), wait_row + len(times)
    graph = DependencyGraph(node, *map(join, (lanes, pieces, works, waits, edges, carried)))
    return _ordered(_across_ranks(graph, records.parts, sample.partial))


def _pieces(spans: Columns, waits: Waits, length: float) -> Columns:
    """The host's timeline, cut at the ends of its waits. The last piece parts it from the next."""
    times = waits.times
    cuts = np.concatenate([[0, length], spans.start, spans.stop, times.start, times.stop])
    cuts = np.sort(np.clip(cuts, 0, length))
    place = cuts[np.diff(cuts, append=np.inf) > 0]
    span = at_or_before(spans.start, place)
    span[(span == NONE) | (place >= spans.stop[span])] = NONE
    return Columns(
        place=place,
        dur=np.diff(place, append=length),
        span=span,
        cause=np.where(span == NONE, 0, spans.cause[span]).astype(int),
        event_id=np.where(span == NONE, np.nan, spans.event_id[span]),
        is_op=(span != NONE) & (spans.is_op[span] == 1),
        waiting=place < np.append(times.stop, 0)[at_or_before(times.start, place)],
    )


def _edges(a: Array, b: Array, **parts: Array | float) -> Columns:
    blank = {"lag": 0.0, "since": 0.0, "until": 0.0, "work": NONE, "wait": NONE}
    return Columns(a=a, b=b, **{k: np.full(len(a), v) for k, v in (blank | parts).items()})


def _lane_edges(
    streams: Streams, waits: Waits, host: Array, node: Array, length: float
) -> tuple[Columns, Columns]:
    work, links, needs = streams.work, streams.links, waits.needs
    places = np.concatenate([[0], np.minimum(waits.times.stop, length), [length]])
    own = np.flatnonzero(~work.earlier)
    ready, staging = np.minimum(work.ready[own], length), work.staging[own]
    after = np.maximum(np.searchsorted(places[:-1], work.ready[own]) - 1, 0)

    # The next lap finds as much work unfinished as this one did, counted from each stream's end.
    earlier = np.flatnonzero(work.earlier)
    own_count = np.bincount(work.queue[own], minlength=len(streams.bounds))
    twin = earlier + own_count[work.queue[earlier]]
    out = host[-1] + 1 + len(work) + np.arange(len(twin))
    edges = [
        _edges(host[:-1], host[1:], since=places[:-1], until=places[1:]),
        _edges(
            host[after],
            node[own],
            since=places[after],
            until=ready,
            lag=work.latency[own] + staging,
        ),
        _edges(node[own - 1], node[own], work=own - 1, lag=work.gap[own] + staging),
        _edges(
            node[links.before],
            node[links.after],
            work=links.before,
            lag=links.lag + work.staging[links.after],
        ),
        _edges(
            node[needs.work],
            host[needs.wait + 1],
            work=needs.work,
            wait=needs.wait,
            # A call may return before the transfer that it began has ended.
            lag=np.minimum(waits.times.stop[needs.wait] - work.stop[needs.work], 0),
        ),
        _edges(node[twin], out, work=twin),
    ]
    ends_stream = np.append(work.stub[1:], True)[twin] & ~work.earlier[twin]
    carried = Columns(
        out=np.append(host[-1], out),
        into=np.append(host[0], node[earlier]),
        first=np.append(0.0, work.stop[earlier]),
        last=np.append(length, work.stop[twin]),
        ends=np.append(True, ends_stream & (work.kind[twin] != HOST_COLLECTIVE)),
    )
    return join(edges), carried


def _across_ranks(graph: DependencyGraph, parts: Columns | None, partial: bool) -> DependencyGraph:
    """A collective ends a transfer's time after its last rank arrives, on the ranks' one clock."""
    work, edges, carried = graph.work, graph.edges, graph.carried
    blind = (work.kind >= COLLECTIVE) & partial
    if parts is None or not len(parts):
        return replace(graph, work=work.plus(blind=blind))
    origins = np.zeros(len(graph.lanes))
    origins[parts.lane.astype(int)] = parts.origin
    shift = origins[carried.lane]
    carried = carried.plus(first=carried.first + shift, last=carried.last + shift)

    own = np.flatnonzero((work.kind >= COLLECTIVE) & ~work.earlier)
    rows = dict(zip(zip(work.lane[own], work.event_id[own], strict=True), own, strict=True))
    row = np.array([rows.get(key, NONE) for key in zip(parts.lane, parts.event_id, strict=True)])
    parts, row = parts[row != NONE], row[row != NONE]
    key = parts.collective * len(graph.lanes) + graph.lanes.block[parts.lane.astype(int)]
    keys, group, counts = np.unique(key, return_inverse=True, return_counts=True)
    whole = counts[group] >= parts.parts
    row, group, parts = row[whole], group[whole], parts[whole]
    blind[row] = parts.blind == 1

    # A part that ended before the last rank arrived, as a broadcast's may, did not wait for it.
    held = parts.transfer > 0
    after, dur = np.append(work.node, NONE), work.dur.copy()
    after[row[held]], dur[row[held]] = graph.nodes + group[held], parts.transfer[held]
    edges = edges.plus(a=np.where(edges.work == NONE, edges.a, after[edges.work]))
    edges = join([edges, _edges(work.node[row], graph.nodes + group)])
    work = work.plus(dur=dur, blind=blind)
    return replace(graph, nodes=graph.nodes + len(keys), work=work, edges=edges, carried=carried)


def _ordered(graph: DependencyGraph) -> DependencyGraph:
    """With every edge after all those that lead to its start."""
    edges = graph.edges[np.argsort(graph.edges.a, kind="stable")]
    firsts = np.searchsorted(edges.a, np.arange(graph.nodes + 1)).tolist()
    unmet = np.bincount(edges.b, minlength=graph.nodes)
    order, unmet_list, targets = (
        np.flatnonzero(unmet == 0).tolist(),
        unmet.tolist(),
        edges.b.tolist(),
    )
    for node in order:  # It grows.
        for target in targets[firsts[node] : firsts[node + 1]]:
            unmet_list[target] -= 1
            if not unmet_list[target]:
                order.append(target)
    if len(order) < graph.nodes:
        raise WithheldError("the ranks' collectives could not be put in one order")
    position = np.argsort(np.array(order))
    return replace(graph, edges=edges[np.argsort(position[edges.a], kind="stable")])
