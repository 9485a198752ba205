"""Work on the filler with which sequences are brought to one width."""

import statistics
from collections.abc import Iterator

from dltoolkit.analyses.movement.case import Case
from dltoolkit.analyses.movement.graph import Node, TensorGraph
from dltoolkit.common.places import Source
from dltoolkit.store.observed import Batch, Observed

MOST_LONGEST = 0.8  # Of the width.
LEAST_SPARE = 8  # Widths are rounded up on purpose, to suit the matrix units.
MOST_MEAN = 0.45  # Of the width. Lengths that are spread evenly fill more than this.
GROUPED_RATIO = 1.15  # The width of a batch of similar lengths, over their mean.
CALL_NS = 10_000  # What an operator takes however small its tensors are.

_PADS = ("aten::pad", "aten::constant_pad_nd", "aten::pad_sequence")


def find(graph: TensorGraph, observed: Observed) -> Iterator[Case]:
    calls = [call for call in observed.calls if call.padded and call.padded.lengths]
    batches = [call.padded for call in calls if call.padded and call.padded.width > 0]
    lengths = [length for batch in batches for length in batch.lengths]
    # A border of one size all round is no padding. Nor can a few batches speak for the others.
    if graph.is_compiled or len(set(lengths)) < 2 or len(batches) * 4 < len(observed.calls):
        return
    width = statistics.fmean(batch.width for batch in batches)
    longest = statistics.fmean(max(batch.lengths) for batch in batches)
    mean = statistics.fmean(lengths)
    pads = (node.source for node in graph.nodes.values() if node.name in _PADS)
    source = next(filter(None, pads), None) or Source(*calls[0].at, exact=True)
    if longest <= min(MOST_LONGEST * width, width - LEAST_SPARE):
        kind, kept = "padding fixed", longest / width
        source = Source(*observed.width_set_at, exact=True) if observed.width_set_at else source
    elif mean <= MOST_MEAN * width:
        kind, kept = "padding uneven", GROUPED_RATIO * mean / width
    else:
        return
    remains = {}
    for node in graph.nodes.values():
        if node.phase in ("forward", "backward") and (power := _power(node, batches)):
            fixed = min(CALL_NS / max(node.time_ns, 1), 1.0)
            remains[node] = fixed + (1 - fixed) * kept**power
    subject = f"{min(lengths):,} to {max(lengths):,} are padded to {width:,.0f}"
    yield graph.case(kind, subject, remains, source)


def _power(node: Node, batches: list[Batch]) -> int:
    """That of the width, with which the operator's work grows."""
    shapes = [use.shape for use in node.reads + node.writes]
    for batch in batches:
        widths = (batch.width, batch.width - 1)  # A language model shifts its labels by one.
        tokens = [len(batch.lengths) * width for width in widths]
        if any(len(shape) > 3 and shape[-1] == shape[-2] == batch.width for shape in shapes):
            return 2
        if any(size in (widths if s[2:] else tokens) for s in shapes for size in s):
            return 1
    return 0
