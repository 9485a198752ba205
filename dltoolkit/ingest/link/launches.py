"""Link device events to the runtime calls that started them.

The link is the correlation id, and the operator is the one around the call. An event's
`External id` is not used: in older traces it names an unrelated operator.
"""

from dataclasses import dataclass

import numpy as np

from dltoolkit.db.arrays import NONE, Flags, Ints, take
from dltoolkit.ingest.link.intervals import last_before, pack
from dltoolkit.ingest.link.nest import Tree
from dltoolkit.ingest.link.slices import DEVICE_KINDS, Slices

BLOCKING = ("sync", "copy")
SYNC, COPY = range(len(BLOCKING))


@dataclass(frozen=True)
class Launches:
    work: Ints  # The rows that are timed device events.
    launch: Ints  # For each of those, its call.
    ambiguous: Flags  # For each of those, whether several calls had its id.
    blocking: Ints  # For every slice, its index in `BLOCKING` if it makes the host wait.
    known: bool  # Some device event of the trace has a launch.


def link_launches(slices: Slices, tree: Tree, known: bool = False) -> Launches:
    work = np.flatnonzero(slices.have("kind", *DEVICE_KINDS) & ~slices.untimed)
    work = work[np.argsort(slices.start_ns[work], kind="stable")]
    calls = np.flatnonzero(slices.have("kind", "runtime") & (slices.correlation != NONE))
    launch, ambiguous = _match(slices, calls, work, slices.rank)
    if ambiguous.any():
        # A file that joins several recordings may give each its own process, devices included.
        again = np.flatnonzero(ambiguous)
        pid = slices.tracks.numbers("pid").take(slices.track)
        own, still = _match(slices, calls, work[again], pack(slices.rank, pid))
        found = own != NONE
        launch[again[found]], ambiguous[again[found]] = own[found], still[found]
    known = known or bool((launch != NONE).any())
    return Launches(work, launch, ambiguous, _blocking(slices, tree, work, launch), known)


def _match(slices: Slices, calls: Ints, work: Ints, scope: Ints) -> tuple[Ints, Flags]:
    """Each event's call among those of its scope, and whether there were several."""
    both = np.concatenate([calls, work])
    key = pack(scope[both], slices.correlation[both])
    order = np.lexsort((slices.start_ns[calls], key[: len(calls)]))
    calls, call_key, work_key = calls[order], key[: len(calls)][order], key[len(calls) :]

    first = np.searchsorted(call_key, work_key)
    count = np.searchsorted(call_key, work_key, side="right") - first
    index = np.where(count > 0, first, NONE)
    # Where calls share an id, equally many events pair with them in order. Otherwise an event
    # goes to the last of them that began before it.
    if len(shared := np.flatnonzero(count > 1)):
        shared = shared[np.argsort(work_key[shared], kind="stable")]
        keys = work_key[shared]
        left, right = np.searchsorted(keys, keys), np.searchsorted(keys, keys, side="right")
        before = last_before(call_key, slices.start_ns[calls], keys, slices.start_ns[work[shared]])
        in_order = first[shared] + np.arange(len(shared)) - left
        index[shared] = np.where(
            right - left == count[shared], in_order, np.maximum(before, first[shared])
        )
    return take(calls, index), count > 1


def _blocking(slices: Slices, tree: Tree, work: Ints, launch: Ints) -> Ints:
    """A copy makes the host wait if its call is synchronous or its host memory is pageable.

    A wait is a `copy` where moving data is the purpose, and a `sync` where an operator needs a
    value back.
    """

    def started(column: str, *values: str) -> Flags:
        marked = np.zeros(len(slices) + 1, bool)
        marked[launch[slices.labels.test(column, *values)[slices.label[work]]]] = True
        return marked[:-1]

    in_copy_op = take(slices.have("copies"), tree.op, False)
    waits = slices.have("call", "blocking_copy") | slices.have("call", "copy") & started("pageable")
    waits &= ~started("direction", "DtoD", "PtoP")
    reads_back = started("direction", "DtoH") & (tree.op != NONE) & ~in_copy_op
    sync = slices.have("call", "sync")
    blocking = np.full(len(slices), NONE, np.int8)
    blocking[waits | sync] = COPY
    blocking[waits & reads_back | sync & ~in_copy_op] = SYNC
    return blocking
