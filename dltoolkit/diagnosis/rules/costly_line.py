import re
from collections.abc import Iterator

from dltoolkit.common.places import Source, source_of
from dltoolkit.common.wording import count, duration, listing, percent, short_name
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, totals
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import modelled, shrinking
from dltoolkit.diagnosis.rules.shared.compiled import compiled
from dltoolkit.diagnosis.rules.shared.compiled_lines import costly_lines
from dltoolkit.models.operators import CONTRACTIONS, calls_contraction

MIN_SHARE = 0.30
MAIN_OPERATORS = 3
MAIN_SHARE = 0.6  # Of a line. One that runs a whole model has no such few operators.
NEAR_LIMIT = 0.25
FAR_FROM_LIMIT = 0.05
LEAST_ONCE_NS = 100_000_000  # Without steps, less may be only an operator's first use.

_SLOW_FUNCTIONS = {"power": "a power", "sine": "sin", "cosine": "cos", "tan": "tan"}
_SLOW_FUNCTIONS |= {"atan2": "arctan2", "cbrt": "cbrt"}
_HINTS = {
    "_sparse_(add)?mm": "If the matrix is in COO form, convert it once, with .to_sparse_csr(). The "
    "backward pass transposes it each time, so keep a transposed copy for an autograd.Function of "
    "your own.",
    "bmm|Bmm|matmul": "A batch of thin matrices is multiplied one by one. If a factor is the same "
    "for the whole batch, as after repeat or expand, join the other's matrices into a wide one, "
    "and multiply once.",
    "power|::pow": "Write a whole exponent as an integer (x**3, not x**3.0), and a half with "
    "sqrt or rsqrt (x**-1.5 is rsqrt(x)**3).",
    "::exp$": "If most of its results are zero, as for padding or far pairs, compute only the "
    "others. A CPU is slowest on the arguments whose result underflows.",
    "sine|tan$": "Compute it on the smallest array that holds all its values, and only once.",
    "sort|quantile": "If only a few of the values are needed, use topk or kthvalue.",
    "::arg(max|min)$": "On a CPU it is slow along any axis but the last. x.max(dim).indices gives "
    "the same, and so does min.",
    "::(cat|stack)$": "If a tensor grows piece by piece, gather the pieces and join them once.",
    "::(repeat|tile)$": "Broadcasting or expand gives the same without a copy.",
    "eig$|eigvals$": "For a real symmetric or a Hermitian matrix, eigh is several times faster.",
    "svd|pinv": "svdvals, svd_lowrank or lstsq do less, if a part of the result is enough.",
    "cdist|topk": "If the points move slowly, keep their neighbours for several steps.",
    "nonzero|masked_select": "torch.where keeps the shape, and needs no list of indices.",
    "gather|scatter_add|index_(select|add)": "If this adds up neighbours along fixed edges, with "
    "at most one weight for each, multiply by the adjacency matrix instead. That makes no tensor "
    "for each edge. Take a sparse one, or a dense one if most pairs are linked.",
}
_STRIDED = (
    "The matrices of this batched product are not contiguous, so a CPU copies and multiplies them "
    "one by one. For small ones, multiply by broadcasting and sum over the shared axis. Or keep "
    "the batch's axes first in memory, also in the weights."
)
_INTERLEAVED = (
    "Stacking along the last axis writes one element at a time. Stack along the first, and change "
    "what reads it: stack(terms, -1) @ c is torch.tensordot(c, torch.stack(terms), 1)."
)
_LAST_AXIS = re.compile(r"stack\(.*, ?(dim ?= ?|axis ?= ?)?-1 ?\)")
_OTHER_POWER = re.compile(r"\*\*(?! ?\d(?![\d.]))|pow\(")
_OWN_ACTIVATION = re.compile(r"return (torch|F)\.(sin|tanh|sigmoid|gelu|silu)\((.*\* ?)?\w+\)$")
_GENERAL = "Run it less often, on smaller tensors, or find a form that does less work."
_ACTIVATION = re.compile(
    r"(?i)(aten::)?(tanh|sigmoid|(leaky_?)?relu|[gsc]?elu|silu|mish|softplus)(_|Backward\d)?"
)

_LINE = "source_file = {} AND source_line = {}"
# Only that fallback of `bmm` calls the in-place product.
_LOOPS = "SELECT count(*) > 100 FROM ops WHERE name = 'aten::addmm_' AND NOT top_level AND {}"
_COST = """SELECT sum(per_step_ns)::BIGINT AS per_step_ns, arg_max(top_op, per_step_ns) AS top_op
FROM hotspots WHERE {}"""
_LIMIT = """SELECT sum(per_step_ns) / (SELECT count(*) FROM rank_pace) AS rated_ns,
    sum(floor_ns * calls_per_step) / nullif(sum(best_ns * calls_per_step), 0) AS roof_share
FROM op_sites WHERE floor_ns IS NOT NULL AND {}"""
_CALLS = """SELECT any_value(name) AS op, arg_max(input_dims, dur_ns) AS input_dims,
    count(*) / (SELECT sum(steps) FROM rank_pace) AS calls
FROM steady(ops) WHERE top_level AND name = {} AND {}"""

# Each fusion counts once, at its slowest kind of function.
_FUSED = """
WITH slow AS (
    SELECT trace_id, parent_id AS node_id, name, source_file, source_line, source_function,
        source_exact
    FROM dataflow_nodes WHERE name IN {} AND source_exact
    QUALIFY row_number() OVER (PARTITION BY trace_id, parent_id ORDER BY name <> 'power', name) = 1
), fusions AS (
    SELECT trace_id, node_id, time_ns FROM dataflow_nodes WHERE name = 'fusion')
SELECT source_file, source_line, source_function, source_exact, name,
    (sum(time_ns) / (SELECT sum(lanes) FROM rank_pace))::BIGINT AS per_step_ns
FROM slow JOIN fusions USING (trace_id, node_id) JOIN dataflow_calls c USING (trace_id, node_id)
SEMI JOIN (FROM windows WHERE role = 'steady') w
    ON w.trace_id = c.trace_id AND w.step IS NOT DISTINCT FROM c.step
GROUP BY ALL ORDER BY per_step_ns DESC, source_file, source_line""".strip()


@rule("costly-line", "operator speed")
def costly_line(run: MeasuredRun) -> Iterator[Finding]:
    """A few operators on one line take much of the step, and no other rule knows why.

    Why: whether work is needed is often known only to its author. So this rule says what the line
    does, how often and on what sizes. In JAX it also names the functions, such as a power or a
    sine, that make a fused kernel slow.

    Fix: run the line less often or on less data, or use an operator that does less. The finding
    has a hint for some operators.

    Saving: none is claimed. A line is reported from 30% of the step, and is ranked as if two fifths
    of its time could go. In a recording without steps it must also take a tenth of a second.

    When it is wrong: the work is needed as it is. The products, convolutions and attention of a
    network are left to `slow-op`, unless they are batches of thin matrices. Its activations are not
    reported. Nor is a line that reaches a quarter of the machine's limit, unless it is JAX code for
    which a cheaper form is known. The rule needs exact lines.
    """
    if not run.paces or run.basis == "missing":
        return
    least_ns = MIN_SHARE * max(pace["mean_ns"] for pace in run.paces.values())
    if run.recordings and not run.has_steps:
        least_ns = max(least_ns, LEAST_ONCE_NS)
    if run.is_xla and (fused := list(_in_fusions(run, least_ns))):
        yield from fused
        return
    if (graph := compiled(run)) and any(
        node.source and node.source.exact for node in graph.kernels
    ):
        yield from costly_lines(
            graph, MIN_SHARE, _GENERAL, lambda at: _rated(run, _line_at(at))[1] >= NEAR_LIMIT
        )
        return
    lines: dict[Source, list[Row]] = {}
    for row in run.catalog.rows("FROM hotspots WHERE source_exact AND source_line IS NOT NULL"):
        if source := source_of(row):
            lines.setdefault(source, []).append(row)
    for source, rows in lines.items():
        times = totals(rows, "top_op")
        if sum(times.values()) < least_ns:
            continue
        is_sparse = any("_sparse_" in op for op in times)  # Its gradient is a plain `mm`.
        is_unusual = is_sparse or _is_thin(run, source)
        main = [op for op in times if is_unusual or not _is_tuned(run, op)][:MAIN_OPERATORS]
        enough_ns = max(least_ns, MAIN_SHARE * sum(times.values()))
        if main and (_are_activations(main, list(times)) or _is_own_activation(run, source)):
            continue
        if main and sum(times[op] for op in main) >= enough_ns:
            yield from _of_line(run, source, [op for op in main if times[op] * 5 >= times[main[0]]])


def _are_activations(main: list[str], operators: list[str]) -> bool:
    """Those between the layers of a network that the line calls, which needs them."""
    return any(map(calls_contraction, operators)) and all(map(_ACTIVATION.fullmatch, main))


def _is_own_activation(run: MeasuredRun, source: Source) -> bool:
    return source.function == "forward" and bool(_OWN_ACTIVATION.search(run.bare_code_at(source)))


def _is_tuned(run: MeasuredRun, operator: str) -> bool:
    """Tuned libraries run contractions, and `slow-op` knows when they miss."""
    kernels = [row for row in shrinking.work(run) if operator in (row["top_op"], row["kernel"])]
    classes = totals(kernels, "work_class")
    return calls_contraction(operator) or next(iter(classes), None) in CONTRACTIONS


def _is_thin(run: MeasuredRun, source: Source) -> bool:
    """Most of the line is batched products that are too small for `slow-op`, and as inefficient."""
    cost, share = _rated(run, line := _line_at(source))
    if not 0 < share < FAR_FROM_LIMIT:
        return False
    batched = run.catalog.rows(_LIMIT.format(f"{line} AND op = 'aten::bmm'"))[0]["rated_ns"] or 0
    return bool(batched * 2 > cost["per_step_ns"])


def _line_at(source: Source) -> str:
    return _LINE.format(literal(source.file), source.line)


def _rated(run: MeasuredRun, line: str) -> tuple[Row, float]:
    """Its cost, and its share of the machine's limit: 0 unless that is known for most of it."""
    cost, limit = (run.catalog.rows(select.format(line))[0] for select in (_COST, _LIMIT))
    is_rated = (limit["rated_ns"] or 0) * 2 >= (cost["per_step_ns"] or 0)
    return cost, (limit["roof_share"] or 0) if is_rated else 0


def _of_line(run: MeasuredRun, source: Source, operators: list[str]) -> Iterator[Finding]:
    line = _line_at(source)
    cost, share = _rated(run, line)
    if share >= NEAR_LIMIT:
        return
    names = []
    for operator in operators:
        calls = run.catalog.rows(_CALLS.format(literal(operator), line))[0]
        if calls["op"]:
            often = count(max(round(calls["calls"]), 1), "call")
            names.append(f"{modelled.describe(calls)} ({often})")
        else:
            names.append(short_name(operator))
    code = run.bare_code_at(source)
    pace = f" It runs at {percent(share)} of the machine's limit." if share else ""
    yield Finding(
        title="One line takes much of the time",
        detail=f"It takes {duration(cost['per_step_ns'])} {run.a_step}, most of it in "
        f"{listing(names)}.{pace}",
        fix=_STRIDED if run.catalog.scalar(_LOOPS.format(line)) else _fix(operators, code),
        source=source,
        evidence=cost,
        query=_COST.format(line),
    )


def _in_fusions(run: MeasuredRun, least_ns: float) -> Iterator[Finding]:
    query = _FUSED.format(literal(list(_SLOW_FUNCTIONS)))
    for row in run.catalog.rows(query)[:1]:
        if (row["per_step_ns"] or 0) >= least_ns:
            yield Finding(
                title="A costly function is inside a fused kernel",
                detail=f"The kernels that compute {_SLOW_FUNCTIONS[row['name']]} for this line "
                f"take {duration(row['per_step_ns'])} {run.a_step}. For each element, that "
                "function costs as much as dozens of multiplications.",
                fix=_fix([row["name"]]),
                source=source_of(row),
                evidence=row,
                query=query,
            )


def _fix(operators: list[str], code: str = "") -> str:
    if operators[0] == "aten::stack" and _LAST_AXIS.search(code):
        return _INTERLEAVED
    if "**" in code and not _OTHER_POWER.search(code):
        operators = [op for op in operators if op != "aten::pow"]
    hints = (hint for op in operators for pattern, hint in _HINTS.items() if re.search(pattern, op))
    return next(hints, _GENERAL)
