"""Which diagonals of a matrix can hold anything, as proven by the operators that made it."""

import math

from dltoolkit.analyses.algebra.graph import Band, FormulaGraph, Op
from dltoolkit.analyses.algebra.views import View, locate
from dltoolkit.analyses.dataflow import Value

DENSE: Band = (-math.inf, math.inf)


class Bands:
    def __init__(self, graph: FormulaGraph) -> None:
        self._known: dict[Value, tuple[Band, View]] = {}
        for op in graph.ops:
            if not op.outputs:
                continue
            if before := graph.overwritten.get(op):
                band, whole = self._patched(op.out, before), before
            else:
                band, whole = self._made(op), op.out
            if band != DENSE and len(whole.shape) >= 2:
                self._known[op.out.value] = (band, whole)

    def of(self, view: View) -> Band:
        if view.value not in self._known or len(view.shape) < 2:
            return DENSE
        (low, high), whole = self._known[view.value]
        found = locate(view, whole)
        if found is None or any(found[0][-2:]) or any(any(m[-2:]) for m in found[1][:-2]):
            return DENSE
        moves = (found[1][-2][-2:], found[1][-1][-2:])
        if view.shape[-2:] == whole.shape[-2:] and moves == ((1, 0), (0, 1)):
            return low, high
        if view.shape[-2:] == whole.shape[-2:][::-1] and moves == ((0, 1), (1, 0)):
            return -high, -low
        return DENSE

    def _made(self, op: Op) -> Band:
        bands = [self.of(view) for view in op.inputs] if self._known else []
        if op.band:
            bands = [op.band, *bands] if op.form == "mask" else [op.band]
        elif not bands:
            return DENSE
        lows, highs = zip(*bands, strict=True)
        if op.band or op.kind == "multiply":
            return max(lows), min(highs)
        return (min(lows), max(highs)) if op.kind == "sum" else DENSE

    def _patched(self, part: View, whole: View) -> Band:
        """After a write along one diagonal, or to one element."""
        if (band := self.of(whole)) == DENSE or not (found := locate(part, whole)):
            return DENSE
        first, moves = found
        if any(move[-1] != move[-2] for move in moves):
            return DENSE
        return min(band[0], first[-1] - first[-2]), max(band[1], first[-1] - first[-2])
