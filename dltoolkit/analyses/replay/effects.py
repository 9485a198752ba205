"""What each change does to the durations of a graph."""

from functools import cache, partial

import numpy as np

from dltoolkit.analyses.replay.changes import (
    Change,
    EvenRanks,
    Fuse,
    HideCopies,
    Network,
    NoWaits,
    Scale,
    Trim,
    Without,
)
from dltoolkit.analyses.replay.columns import NONE, Array, Columns, at_or_before
from dltoolkit.analyses.replay.engine import Durations, recorded
from dltoolkit.analyses.replay.graph import DependencyGraph
from dltoolkit.analyses.replay.records import CAUSES, COLLECTIVE, COPY, FREE, KERNEL, SYNC, TRANSFER
from dltoolkit.analyses.replay.sample import Sample
from dltoolkit.analyses.replay.selection import fused, scaled, selected
from dltoolkit.store.analysis import Tables

LAUNCH_REMAINS = 0.05  # Of the cost of issuing work, once it is issued in bulk.
_REASONS = {"sync": SYNC, "copy": COPY, "alloc": FREE}


class Effects:
    """Each method alters durations in place, and says whether it found anything to change."""

    def __init__(self, tables: Tables, sample: Sample, graph: DependencyGraph) -> None:
        self._sample, self._graph = sample, graph
        self._selected = cache(partial(selected, tables, sample, graph))
        self._fused = cache(partial(fused, tables, sample, graph))

    def apply(self, durations: Durations, changes: tuple[Change, ...]) -> list[Change]:
        """Returns the changes that found nothing. Where scales overlap, the smaller counts."""
        pieces, work = self._graph.pieces, self._graph.work
        changes = tuple(dict.fromkeys(changes))
        scales = {c: self._selected(c.select) for c in changes if isinstance(c, Scale)}
        fusions = {c: self._fused(c.select) for c in changes if isinstance(c, Fuse)}
        idle: list[Change] = [change for change, selection in scales.items() if not selection]
        idle += [c for c, shares in fusions.items() if np.isnan(np.concatenate(shares)).all()]
        shares = [(np.full(len(pieces), np.nan), np.full(len(work), np.nan)), *fusions.values()]
        if scales:
            shares.append(scaled(self._graph, list(scales.values())))
        host, device = (np.fmin.reduce(parts) for parts in zip(*shares, strict=True))
        durations.host *= np.nan_to_num(host, nan=1)
        durations.device *= np.nan_to_num(device, nan=1)
        durations.present &= device != 0
        durations.blocks &= host[at_or_before(pieces.place, self._graph.waits.place)] != 0
        # Ranks are evened out last, so that what is fixed anyway does not count twice.
        for change in sorted(changes, key=lambda c: isinstance(c, EvenRanks)):
            if not isinstance(change, Scale | Fuse) and not self._alter(durations, change):
                idle.append(change)
        return idle

    def _alter(self, durations: Durations, change: Change) -> bool:
        work = self._graph.work
        match change:
            case Without(causes):
                gone = _caused_by(self._graph.pieces, causes)
                issuing = _caused_by(self._graph.pieces, ("launch",))
                durations.host[gone] *= issuing[gone] * LAUNCH_REMAINS
                durations.loader *= "input" not in causes
                self._unblock(durations, causes)
                return bool(gone.any())
            case Trim(host_ns, compute_ns):
                self._trim(durations, host_ns, compute_ns)
                return True
            case NoWaits(reasons):
                return self._unblock(durations, reasons)
            case HideCopies():
                moved = (work.kind == TRANSFER) & ~work.earlier
                lanes = work.lane[moved].astype(int)
                np.add.at(durations.floor, lanes, durations.device[moved])
                durations.device[moved], durations.present[moved] = 0, False
                return bool(moved.any())
            case Network(speedup):
                durations.device[work.kind >= COLLECTIVE] /= speedup
                return bool((work.kind >= COLLECTIVE).any())
        durations.loader *= durations.loader.all()  # One rank's slow loader is evened out too.
        return self._even_out(durations)

    def _trim(self, durations: Durations, host_ns: int, compute_ns: int) -> None:
        graph, was = self._graph, recorded(self._graph)
        working = _caused_by(graph.pieces, ("launch", "python", "unexplained", "cpu", "compute"))
        host_ns += 0 if self._sample.on_device else compute_ns
        cuts = (
            (durations.host, was.host, graph.pieces, working, host_ns),
            (durations.device, was.device, graph.work, graph.work.kind == KERNEL, compute_ns),
        )
        for values, before, rows, chosen, cut_ns in cuts:
            per_step_ns = before[chosen] @ graph.lanes.weight[rows.lane[chosen].astype(int)]
            values[chosen] *= max(1 - cut_ns / max(per_step_ns, 1), 0)

    def _unblock(self, durations: Durations, reasons: tuple[str, ...]) -> bool:
        graph = self._graph
        freed = np.isin(graph.waits.reason, [_REASONS[r] for r in reasons if r in _REASONS])
        if not self._sample.repeats:
            # Where nothing follows, a last wait only ends the recording.
            last = np.full(len(graph.lanes), -np.inf)
            np.maximum.at(last, graph.work.lane.astype(int), graph.work.place)
            freed &= graph.waits.place <= last[graph.waits.lane]
        durations.blocks &= ~freed
        durations.host[at_or_before(graph.pieces.place, graph.waits.place[freed])] = 0
        return bool(freed.any())

    def _even_out(self, durations: Durations) -> bool:
        """In each step, each rank's time with each cause is cut to that of the median rank."""
        graph = self._graph
        computes = np.where(graph.work.kind < COLLECTIVE, graph.work.kind, NONE).astype(int)
        for rows, kind, values in (
            (graph.pieces, graph.pieces.cause, durations.host),
            (graph.work, computes, durations.device),
        ):
            counted = (kind != NONE) & (rows.step != NONE)
            cell = (rows.lane[counted].astype(int), rows.step[counted], kind[counted])
            totals = np.zeros((len(graph.lanes), self._sample.steps, len(CAUSES)))
            np.add.at(totals, cell, values[counted])
            usual = np.empty_like(totals)
            for block in np.unique(graph.lanes.block):
                ranks = np.sort(totals[graph.lanes.block == block], axis=0)
                usual[graph.lanes.block == block] = ranks[(len(ranks) - 1) // 2]
            values[counted] *= np.minimum((usual + 1) / (totals + 1), 1)[cell]
        return len({lane.rank for lane in self._sample.lanes}) > 1


def _caused_by(pieces: Columns, causes: tuple[str, ...]) -> Array:
    return np.isin(pieces.cause, [CAUSES.index(cause) for cause in causes])
