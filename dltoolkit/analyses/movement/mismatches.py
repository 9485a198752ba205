"""A column and a vector that are broadcast to all their pairs, on the way to a single number."""

import re
from collections.abc import Iterator

from dltoolkit.analyses.dataflow import Use
from dltoolkit.analyses.movement.case import Case
from dltoolkit.analyses.movement.graph import Node, TensorGraph

LEAST_SAMPLES = 4

_FIRST = ("aten::sub", "aten::add", "aten::mul", "aten::div", "aten::eq")
# What an error is put through. A kernel, a ranking or a wave takes other functions of its pairs.
_OF_ERRORS = re.compile(r"aten::(r?sub|add|mul|div|neg|pow|square|abs|sqrt|to|\w+_loss)")
_TOTALS = re.compile(r"aten::(sum|mean|\w*norm|\w+_loss)")


def find(graph: TensorGraph) -> Iterator[Case]:
    """A column that is a view, or is older than the step, may have got its axis on purpose."""
    told: set[Node] = set()
    for node in graph.nodes.values():
        if node.phase != "forward" or len(node.reads) != 2 or not node.writes or node in told:
            continue
        if (found := _column(graph, node)) and (nodes := _up_to_totals(graph, node)):
            column, is_sure = found
            told.update(nodes)
            remains = dict.fromkeys(graph.with_backward(nodes), 1 / column[0])
            kind = "mismatch" if is_sure else "mismatch of a view"
            yield graph.case(kind, "×".join(map(str, column)), remains, node.source)


def _column(graph: TensorGraph, node: Node) -> tuple[list[int], bool] | None:
    """The shape of the operand with one axis too many, and whether it was made like that."""
    is_loss = node.name.endswith("_loss")  # It gets both operands expanded.
    if not (is_loss or node.name in _FIRST) or len({use.storage for use in node.reads}) == 1:
        return None
    for wide, flat in (node.reads, node.reads[::-1]):
        column, vector = _unexpanded(wide), _unexpanded(flat)[is_loss:]
        if vector and vector[0] >= LEAST_SAMPLES and column == [vector[0], 1, *vector[1:]]:
            maker = graph.writers.get(wide.value)
            made = [use.shape for use in maker.writes] if maker else []
            return (column, is_loss or column in made) if is_loss or vector not in made else None
    return None


def _unexpanded(use: Use) -> list[int]:
    steps = use.strides or [1] * len(use.shape)
    return [size if step else 1 for size, step in zip(use.shape, steps, strict=True)]


def _up_to_totals(graph: TensorGraph, first: Node) -> list[Node]:
    """Empty if anything makes use of the pairs, or if they meet data that has as many values."""
    nodes, size = [first], first.writes[0].size
    for node in nodes:
        if node.writes[0].size == 1:
            continue
        if not (readers := graph.forward_readers(node.writes[0])):
            return []
        for reader in readers:
            is_error = node.writes[0].size == size and _OF_ERRORS.fullmatch(reader.name)
            if not (reader.writes and (is_error or _TOTALS.fullmatch(reader.name))):
                return []
            if any(_is_data(graph, use, size) for use in reader.reads):
                return []
            nodes += [reader] * (reader not in nodes)
    return nodes


def _is_data(graph: TensorGraph, use: Use, size: int) -> bool:
    """It has a value of its own for each pair, which no broadcast in this step has given it."""
    waiting = [use]
    for each in waiting:
        if each.distinct == size:
            maker = graph.writers.get(each.value)
            if not (maker and _OF_ERRORS.fullmatch(maker.name)):
                return maker is None or maker.name != "aten::eq"
            waiting += [read for read in maker.reads if read not in waiting]
    return False
