"""The steps of a history, and the role of each block, from the phases of its allocations."""

import itertools
from collections import Counter
from collections.abc import Hashable

from dltoolkit.ingest.snapshot.records import Record
from dltoolkit.ingest.snapshot.stacks import Origin
from dltoolkit.store.schema.memory import WEIGHT_COPY

MIN_TURNS = 3
LAST_TEMPORARIES = 8  # Allocations at the end of a backward pass that may not be gradients.

Made = list[tuple[Record, Origin]]  # The allocations of one device, in order.


def set_phases(made: Made) -> None:
    """Autograd's thread has no Python frames but those of hooks, which the loop did not call."""
    threads = Counter(origin.thread for _, origin in made if origin.thread)
    main = max(threads, key=lambda thread: threads[thread], default=None)
    phase = None
    for record, origin in made:
        if origin.phase is None:
            phase = "backward" if main else None
        elif origin.phase != "forward" or origin.thread == main or phase is None:
            phase = origin.phase
        record.phase = phase


def name_weight_copies(made: Made, older: list[Record]) -> None:
    """Autocast copies inputs too, but a pass has one copy of half the size for each weight."""
    passes = [list(run) for _, run in itertools.groupby(made, lambda pair: pair[0].phase)]
    weights: Counter[int] = Counter()
    for run in passes:
        weights |= Counter(record.bytes for record, _ in run if record.role == "gradient")
    lasting = [*older, *(record for record, _ in made if record.role == "parameter")]
    weights = weights or Counter(block.bytes for block in lasting)
    for run in passes:
        copies: Counter[tuple[int | None, int]] = Counter()
        for record in (record for record, origin in run if origin.is_autocast):
            copies[record.step, record.bytes] += 1
            if copies[record.step, record.bytes] <= weights[2 * record.bytes]:
                record.top_op = WEIGHT_COPY


def step_ends(made: Made, failed: bool) -> list[int]:
    """The sequence numbers with which whole steps end, after that at which the first begins."""
    records = [record for record, _ in made]
    if not records:
        return []
    updates, passes = _ends(records, "optimizer"), _ends(records, "backward", "optimizer")
    ends = updates if len(updates) > 1 else passes
    if failed and ends[-1:] == [records[-1].sequence]:
        ends.pop()
    if passes or any(record.phase == "backward" for record in records):
        return [records[0].sequence - 1, *ends]
    return _turns(made)


def _ends(records: list[Record], *phases: str) -> list[int]:
    runs = itertools.groupby(records, lambda record: record.phase in phases)
    return [list(run)[-1].sequence for is_inside, run in runs if is_inside]


def _turns(made: Made) -> list[int]:
    """Without a backward pass, the rarest place in the loop is passed once in each step."""
    starts: dict[Hashable, list[int]] = {}
    for place, run in itertools.groupby(made, lambda pair: pair[1].place):
        starts.setdefault(place, []).append(next(run)[0].sequence - 1)
    # What is done before the loop is in no model, and ends before the second half.
    looping = [o for _, o in made if o.in_model] or [o for _, o in made[len(made) // 2 :]]
    rarest = min((starts[origin.place] for origin in looping), key=len)
    return rarest if len(rarest) > MIN_TURNS else []


def set_roles(made: Made, frees: dict[int, int], failed: bool) -> None:
    """`frees` has, for each freed block, how many allocations came before its free."""
    runs = [len(list(run)) for _, run in itertools.groupby(record.phase for record, _ in made)]
    ends = [end for n, end in zip(runs, itertools.accumulate(runs), strict=True) for _ in range(n)]
    backward_after, found = [0] * len(made), len(made)
    for number in reversed(range(len(made))):
        found = number if made[number][0].phase == "backward" else found
        backward_after[number] = found
    for number, (record, origin) in enumerate(made):
        end, freed = ends[number], frees.get(record.sequence)
        is_cut = failed and end == len(made)  # What it would have become is unknown.
        if record.role or record.phase is None:
            continue
        if freed is None and (origin.lasting_role or is_cut):
            record.role = origin.lasting_role
        elif record.phase == "optimizer":
            record.role = "optimizer state" if freed is None or freed > end else "temporary"
        elif record.phase == "backward":
            is_kept = freed is None or freed > end
            is_kept |= freed == end and number < end - LAST_TEMPORARIES and not is_cut
            record.role = "gradient" if is_kept and not origin.in_model else "temporary"
        elif freed is None:
            in_failed_pass = failed and end < len(made) == ends[end] and backward_after[end] == end
            record.role = "activation" if in_failed_pass and origin.in_model else None
        elif freed <= backward_after[number]:
            record.role = "temporary"
        elif made[freed - 1][0].phase == "backward":
            record.role = "activation"
