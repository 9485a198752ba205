"""Find the events that SQL selects in a graph."""

from dataclasses import dataclass

import numpy as np

from dltoolkit.analyses.replay.columns import Array, Columns, at_or_before, fetch, join, least_at
from dltoolkit.analyses.replay.graph import DependencyGraph
from dltoolkit.analyses.replay.records import CAUSES, HOST_COLLECTIVE, KERNEL
from dltoolkit.analyses.replay.sample import LONGEST_QUEUE_NS, Sample
from dltoolkit.store.analysis import Tables

# What remains of each piece of host work and of device work; NaN where nothing was selected.
Shares = tuple[Array, Array]

MOST_FREEING = 0.3  # Of an operator's time. Unmapping pages is quicker than filling them.
_PYTHON = ("launch", "python", "unexplained")

_HEAVY = """
SELECT trace_id, event_id, 1 AS remains, 1 AS host_remains FROM (
    SELECT trace_id, event_id, op_class FROM ops
    UNION ALL SELECT trace_id, event_id, work_class FROM with_kinds(steady_calls))
WHERE is_contraction(op_class) OR op_class IN ('solver', 'fft')"""

_CHOSEN = """(
SELECT trace_id, event_id, e.rank, e.start_ns, e.dur_ns, remains, host_remains, frees,
    e.kind IN ('kernel', 'copy', 'memset') AS on_device,
    t.role IS NOT NULL AND NOT on_device AS drives
FROM (FROM ({}\n) UNION ALL BY NAME SELECT NULL::DOUBLE AS host_remains, false AS frees WHERE false)
JOIN events e USING (trace_id, event_id)
LEFT JOIN threads t USING (trace_id, pid, tid)
WHERE remains >= 0 AND (t.role IS NULL OR t.rank IS NOT DISTINCT FROM e.rank))"""


@dataclass(frozen=True)
class Selection:
    regions: Columns  # Of the hosts' timelines: `since`, `until`, and the `share` that remains.
    device: Array  # As in `Shares`.

    def __bool__(self) -> bool:
        return bool((self.regions.until > self.regions.since).any() or (self.device >= 0).any())


def selected(tables: Tables, sample: Sample, graph: DependencyGraph, select: str) -> Selection:
    work = graph.work
    chosen = sample.within(
        _CHOSEN.format(select),
        f"e.start_ns - on_device::INTEGER * {LONGEST_QUEUE_NS}",
        "e.start_ns + dur_ns",
    )
    found = fetch(
        tables,
        f"""SELECT lane, event_id, drives, remains, host_remains, frees IS TRUE AS frees,
            e.start_ns - from_ns AS start, e.start_ns + dur_ns - from_ns AS stop
        FROM {chosen}""",
    )
    lane = found.lane.astype(int)
    base, length = graph.lanes.base[lane], graph.lanes.length[lane]
    regions = found.plus(
        since=base + np.clip(found.start, 0, length),
        until=base + np.clip(found.stop, 0, length),
    )[found.drives == 1]  # What a background thread does takes none of the host's time.
    if not sample.on_device:
        regions = _with_frees(regions, graph.pieces)
    lane_base = graph.lanes.base[work.lane.astype(int)]
    issued = np.where(np.isnan(work.launch), work.place, lane_base + work.launch)
    issued[work.earlier | (work.launch < 0) | (work.kind == HOST_COLLECTIVE)] = -1
    device = least_at(regions, regions.remains, issued)
    device = np.fmin(device, _by_event(found, work))

    launches = np.sort(issued)
    busy = np.searchsorted(launches, regions.until) > np.searchsorted(launches, regions.since)
    usual = np.where(busy & (regions.remains > 0), 1, regions.remains)
    shares = np.where(np.isnan(regions.host_remains), usual, regions.host_remains)
    return Selection(Columns(since=regions.since, until=regions.until, share=shares), device)


def _with_frees(regions: Columns, pieces: Columns) -> Columns:
    """A CPU gives a large tensor's pages back in the Python after the operator that read it."""
    after = at_or_before(pieces.place, regions.until)
    is_python = np.isin(pieces.cause, [CAUSES.index(cause) for cause in _PYTHON]) & ~pieces.is_op
    room = (pieces.place[after] + pieces.dur[after] - regions.until) * is_python[after]
    most = MOST_FREEING * (regions.until - regions.since) * regions.frees
    return regions.plus(until=regions.until + np.clip(room, 0, most))


def scaled(graph: DependencyGraph, selections: list[Selection]) -> Shares:
    regions = join(selection.regions for selection in selections)
    device = np.fmin.reduce([selection.device for selection in selections])
    return _mean_over(regions, graph.pieces), device


def fused(tables: Tables, sample: Sample, graph: DependencyGraph, select: str) -> Shares:
    chosen = f"SELECT trace_id, event_id, 1 AS remains, 1 AS host_remains FROM ({select}\n)"
    host, device = scaled(graph, [selected(tables, sample, graph, chosen)])
    heavy_host, heavy_device = scaled(graph, [selected(tables, sample, graph, _HEAVY)])
    pieces, work = graph.pieces, graph.work
    fusable = np.isin(pieces.cause, [CAUSES.index("launch"), CAUSES.index("compute")])
    on_host = ~np.isnan(host) & np.isnan(heavy_host) & fusable
    if not sample.on_device:
        # The Python between the operators of a run goes with them.
        between = (pieces.cause == CAUSES.index("launch")) & ~pieces.is_op
        run = np.cumsum(~on_host & ~between)
        first, last = np.full(run[-1] + 1, np.inf), np.full(run[-1] + 1, -np.inf)
        np.minimum.at(first, run[on_host], pieces.place[on_host])
        np.maximum.at(last, run[on_host], pieces.place[on_host])
        inside = (pieces.place >= first[run]) & (pieces.place <= last[run])
        host[inside] = _longest_stays(inside, pieces.dur * on_host)[inside]
        return host, device
    light = ~np.isnan(device) & np.isnan(heavy_device) & (work.kind == KERNEL) & ~work.earlier
    device[light] = _longest_stays(light, work.dur)[light]
    # The calls that launched the others go, and the selected host time shrinks in proportion.
    host[on_host] = device[light].mean() if light.any() else 1
    launched_by = at_or_before(pieces.place, work.place[device == 0] - 1)
    host[launched_by[np.isnan(host[launched_by]) & (pieces.is_op[launched_by])]] = 0
    return host, device


def _longest_stays(chosen: Array, dur: Array) -> Array:
    """1 for the longest of each run of chosen rows, else 0."""
    rows = np.flatnonzero(chosen)
    run = np.cumsum(~chosen)[rows]
    order = np.lexsort((dur[rows], run))
    stays = np.zeros(len(chosen))
    stays[rows[order[np.diff(run[order], append=np.inf) != 0]]] = 1
    return stays


def _by_event(found: Columns, work: Columns) -> Array:
    shares = np.full(len(work), np.nan)
    if len(work) and len(found):
        span = max(found.event_id.max(), work.event_id.max()) + 2
        keys, wanted = work.lane * span + work.event_id, found.lane * span + found.event_id
        order = np.argsort(keys)
        rows = order[at_or_before(keys[order], wanted)]
        np.fmin.at(shares, rows[keys[rows] == wanted], found.remains[keys[rows] == wanted])
    return shares


def _mean_over(regions: Columns, pieces: Columns) -> Array:
    """The mean share over each piece, counting 1 where no region is; NaN if none touches it."""
    cuts = np.sort(np.concatenate([pieces.place, regions.since, regions.until]))
    share, dur = least_at(regions, regions.share, cuts), np.diff(cuts, append=cuts[-1])
    piece = at_or_before(pieces.place, cuts)
    touched = np.bincount(piece, dur * ~np.isnan(share), len(pieces)) > 0
    kept = np.bincount(piece, dur * np.nan_to_num(share, nan=1), len(pieces))
    return np.where(touched, kept / np.maximum(pieces.dur, 1), np.nan)
