"""Which threads drive the work, and how far the work extends."""

from dataclasses import dataclass

import numpy as np

from dltoolkit.ingest.arrays import NONE, Flags, Ints
from dltoolkit.ingest.link.slices import DEVICE_KINDS, Slices

ROLES = ("main", "worker")
MAIN, WORKER = range(len(ROLES))
WORKER_SHARE = 0.05


@dataclass(frozen=True)
class Extent:
    start_ns: int | None
    span_ns: int | None
    pid: int | None  # Of the main thread.
    jit: bool = False  # Some of the work is compiled or replayed.


def assign_roles(slices: Slices) -> Ints:
    """For each track, its index in `ROLES`.

    A rank's main thread runs the loop. Workers run its backward pass, launch a fair share of its
    kernels or, where there is no device, run a fair share of its operators.
    """

    def count(marked: Flags, weights: Ints | None = None) -> Ints:
        chosen = None if weights is None else weights[marked]
        return np.bincount(slices.track[marked], chosen, minlength=len(slices.tracks))

    markers = count(slices.have("marks") & ~slices.have("kind", "device_annotation"))
    ops, nodes = count(slices.have("kind", "op")), count(slices.backward)
    launches = count(slices.have("call", "launch"))
    device_events = count(slices.have("kind", *DEVICE_KINDS))
    op_ns = count(slices.have("primitive"), slices.end_ns - slices.start_ns)

    roles = np.full(len(slices.tracks), NONE)
    ranks = slices.tracks.numbers("rank")
    for rank in np.unique(ranks):
        mine = ranks == rank
        share = launches if device_events[mine].any() else op_ns
        roles[mine & ((nodes > 0) | (share > WORKER_SHARE * share[mine].sum()))] = WORKER
        candidates = mine & (markers + ops + launches > 0)
        if candidates.any():
            forward = (ops > 0) & (nodes == 0)
            roles[np.lexsort((ops, launches, forward, markers, candidates))[-1]] = MAIN
    return roles


def extent(slices: Slices, roles: Ints) -> Extent:
    work = ~slices.have("kind", "profiler", "memory") & ~slices.untimed
    if not work.any():
        return Extent(None, None, None)
    start_ns = int(slices.start_ns[work].min())
    pids = slices.tracks.numbers("pid")[roles == MAIN].tolist()
    span_ns = int(slices.end_ns[work].max()) - start_ns
    return Extent(start_ns, span_ns, min(pids, default=None), bool(slices.labels.test("jit").any()))
