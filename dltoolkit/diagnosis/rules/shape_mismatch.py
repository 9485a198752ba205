import re
from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.analyses.movement.mismatches import LEAST_SAMPLES
from dltoolkit.common.places import Source, source_of
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import movement
from dltoolkit.diagnosis.rules.shared.compiled import Compiled, Instruction, compiled

MIN_SHARE = 0.05

_TITLE = "Two shapes differ by an axis, so each sample meets all the others"
_FIX = (
    "If each sample should meet only its own partner, the result is wrong as well as slow. Give "
    "both the same shape, as with .squeeze(1) on the one with the extra axis, wherever the two "
    "meet. If you do mean all pairs, leave it."
)
_ON_PURPOSE = re.compile(r"\bNone\b|unsqueeze|newaxis|expand_dims|outer|vmap|\.m?T\b|\.t\(\)")
_COMPUTES = re.compile(r"[-+*/]")
_ARITHMETIC = ("subtract", "add", "multiply", "divide")
_PASSING = ("convert", "select", "broadcast", "copy", "bitcast")
_OF_ERRORS = (*_ARITHMETIC, "negate", "abs", "sqrt", "and", "or", "xor", "not", *_PASSING)


@rule("shape-mismatch", "wasted tensor work")
def shape_mismatch(run: MeasuredRun) -> Iterator[Finding]:
    """Arrays of shapes N×1 and N are combined, which gives N×N values for one mean.

    Why: a model's last layer gives a column, and the targets are often a plain vector.
    Broadcasting then compares each prediction with every target. No error is raised, and the model
    learns only the targets' mean. Images of N×1×H×W and N×H×W meet the same fate.

    Fix: give both the same shape. That changes the results, so no diff is offered.

    Saving: all but one part in N of the time on the pairs and their gradients. Under 5% of the step
    none is claimed, and in JAX so cheap a mismatch can be missed.

    When it is wrong: all pairs are meant, as in the energy distance between two samples of equal
    size. Pairs are not reported if the line makes the column itself, if they meet data of their own
    shape, or if more is done with them than the arithmetic of an error. So picking by a mask
    hides one.
    """
    if graph := compiled(run):
        yield from _in_programs(graph)
    movement.needs_graph(run)
    for site in movement.sites(run, "mismatch", "mismatch of a view"):
        if site["kind"] == "mismatch" or not _is_on_purpose(run, source_of(site)):
            yield from list(movement.report(run, [site], _describe, MIN_SHARE)) or [_cheap(site)]


def _is_on_purpose(run: MeasuredRun, source: Source | None) -> bool:
    return bool(_ON_PURPOSE.search(run.bare_code_at(source)))


def _cheap(site: Row) -> Finding:
    query = f"FROM avoidable_work WHERE case_id = {literal(site['case_id'])}"
    return Finding(
        title=_TITLE,
        detail=_shapes(site["subject"]),
        fix=_FIX,
        source=source_of(site),
        evidence=site,
        query=query,
    )


def _describe(found: movement.Found) -> tuple[str, str, str]:
    return _TITLE, f"{_shapes(found.main['subject'])} On those pairs, {found.cost}.", _FIX


def _shapes(column: str) -> str:
    samples, _, *rest = column.split("×")
    vector, pairs = ("×".join([samples] * times + rest) for times in (1, 2))
    return f"Arrays of shapes {column} and {vector} are broadcast to {pairs}, for a single number."


def _in_programs(graph: Compiled) -> Iterator[Finding]:
    for node in graph.operators:
        if not (column := _column(graph, node)) or _is_on_purpose(graph.run, node.source):
            continue
        size = node.writes[0].size
        own = graph.program_of(node)
        pairs = {each for each in own if each.size == size and _has_pairs(each, column[0])}
        kernels = graph.kernels_of(pairs)
        if kernels and not any(map(_uses_pairs, pairs)):
            detail = f"{_shapes('×'.join(map(str, column)))} That takes {graph.cost(kernels)}."
            # NumPyro computes a model's densities after the model's own lines have run.
            is_outside = not _COMPUTES.search(graph.run.bare_code_at(node.source))
            source = (graph.setting("observed") if is_outside else None) or node.source
            found = graph.finding(
                kernels, _TITLE, detail, _FIX, source, ("model", 1 - 1 / column[0])
            )
            is_large = graph.share(kernels) >= MIN_SHARE
            yield found if is_large else replace(found, saving_ns=None, saving_kind=None)
            return


def _column(graph: Compiled, node: Instruction) -> list[int] | None:
    """The shape of the operand with one axis too many, which it had before this operator."""
    if node.name not in _ARITHMETIC or "vmap(" in node.scope:
        return None
    shape, spread = node.writes[0].shape, graph.sources(node)
    if not _has_pairs(node, max(shape[:1], default=0)) or len(spread) != 2:
        return None
    rest = list(range(2, len(shape)))
    axes = {tuple(n.arguments.get("dimensions", ())): n for n in spread if n.name == "broadcast"}
    wide, flat = (axes.get((axis, *rest)) for axis in (0, 1))
    if not (wide and flat) or wide.reads[0].storage == flat.reads[0].storage:
        return None
    column = [shape[0], 1, *shape[2:]]
    makers = [wide]
    for maker in makers:  # XLA drops the axis as early as it can.
        alike = (n for n in graph.sources(maker) if n.writes[0].size == wide.reads[0].size)
        makers += [each for each in alike if each not in makers]
    return column if any(maker.writes[0].shape == column for maker in makers) else None


def _has_pairs(node: Instruction, samples: int) -> bool:
    shapes = (use.shape[:2] for use in node.reads + node.writes)
    return samples >= LEAST_SAMPLES and [samples, samples] in shapes


def _uses_pairs(node: Instruction) -> bool:
    """It is data for each pair, or does more with them than to add up errors or their gradient."""
    is_total = node.name == "reduce" and node.writes[0].size == 1
    is_gradient = "transpose(" in node.scope or (not node.scope and node.name != "constant")
    return not (is_total or is_gradient or node.name in _OF_ERRORS)
