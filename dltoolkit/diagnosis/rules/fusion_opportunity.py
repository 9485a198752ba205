from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.common.wording import listing, short_name, size
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.account import account
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, totals
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import compilable, derivatives, movement, obstacles, shrinking
from dltoolkit.diagnosis.rules.shared.launching import launches

MIN_SHARE = 0.15  # Every eager model has some chains, and compiling has its price.
MIN_LENGTH = 4
MIN_CALL_NS = 30_000  # Shorter operators are mostly overhead, which `launch-bound` reports.
LEAST_REMAINS = 0.25  # Of a run of kernels that are known only by their names.

_UNCOMPILABLE = r"^(gpytorch|deepxde)\."  # torch.compile fails on these.
_ROUNDING = "The results change by rounding."


@rule("fusion-opportunity", "wasted tensor work")
def fusion_opportunity(run: MeasuredRun) -> Iterator[Finding]:
    """A formula runs as a chain of operators that each pass over whole tensors.

    Why: pointwise operators and reductions wait for memory, not arithmetic. Run one by one, each
    writes a result that the next reads back. A fused kernel keeps those in registers.

    Fix: compile the function with `torch.compile` or `jax.jit`. `dltoolkit query fusion_chains`
    lists all chains, ranked by the bytes that fusion avoids.

    Saving: each operator's time shrinks with the chain's bytes, where a fused kernel reads each
    input once and writes only what is needed later, also by the backward pass. The arithmetic of
    functions such as `exp` stays. On a CPU, the time of freeing the results shrinks too.
    A function is reported when its chains of four or more operators
    would gain 15% of the step. Operators under 30 µs are left to `launch-bound`. Chains under
    higher derivatives, which cannot be compiled one by one, and optimizers' are only listed.
    On a GPU, names are enough: each run of pointwise, normalizing and reducing kernels shrinks to
    its longest one, or to a quarter if that is more.

    When it is wrong: compiling takes seconds to minutes, and again when shapes change. A JAX
    trace does not say which array passes between two programs, so that is inferred from shapes.
    Without a dataflow graph, kernels that follow each other may have nothing to do with each other.
    """
    found = list(_in_graph(run))
    if not found and run.basis == "device":
        found = list(_by_names(run))
    if not found:
        movement.needs_graph(run)
    yield from (compilable.if_bypassed(run, finding) for finding in found)


def _by_names(run: MeasuredRun) -> Iterator[Finding]:
    if shrinking.largest_share(run, lambda row: row["is_fusable"]) < MIN_SHARE:
        return
    remains = f"greatest(longest_ns / dur_ns, {LEAST_REMAINS})"
    select = shrinking.of_runs(remains, f"operators > 1 AND NOT {shrinking.IS_ATTENTION}")
    if not (found := shrinking.shrinking(run, select, MIN_SHARE)):
        return
    passes = [
        row for row in shrinking.work(run) if row["is_fusable"] and row["phase"] != "optimizer"
    ]
    names = [{"name": _pass_name(row), "per_step_ns": row["per_step_ns"]} for row in passes]
    fix = run.advice(
        "Wrap the model, or the function with these operators, in torch.compile.",
        "Decorate the function with @jax.jit.",
        "Compile the function with XLA.",
    )
    edits = ("jit",) if run.is_xla else ("compile-model", "compile-function")
    if is_twice := derivatives.are_higher(run):
        fix = f"Wrap the loss's whole function in torch.compile. {derivatives.TO_COMPILE}"
    if launches(run)["per_step"] > 2 * launches(run)["launches_per_step"]:
        fix += " Do that before the graph is captured: a graph saves launches, and fuses nothing."
    finding = found.finding(
        "Pointwise kernels pass over memory one after another",
        f"{found.cost}, each writing a result for the next to read. Most of all: "
        f"{listing(list(totals(names, 'name'))[:3])}.",
        f"{fix} {_ROUNDING}",
    )
    for kind in () if is_twice else edits:
        finding = finding.with_edit(kind)
    yield finding


def _pass_name(row: Row) -> str:
    called = (row[key] for key in ("top_op", "op") if (row[key] or "").startswith("aten::"))
    return short_name(next(called, row["kernel"]))


def _in_graph(run: MeasuredRun) -> Iterator[Finding]:
    functions: dict[object, list[Row]] = {}
    for row in movement.sites(run, "chain", "program chain"):
        is_long = len(row["operators"]) >= MIN_LENGTH
        if is_long and row["per_step_ns"] >= MIN_CALL_NS * row["calls_per_step"]:
            functions.setdefault((row["source_file"], row["source_function"]), []).append(row)
    for rows in functions.values():
        for finding in movement.report(run, rows, _describe, MIN_SHARE):
            if rows[0]["kind"] == "program chain":
                yield _with_obstacles(run, finding.with_edit("jit"))
            elif not _is_beyond_compiler(run, finding):
                yield finding.with_edit("compile-function", is_on_cpu=run.basis == "host")


def _is_beyond_compiler(run: MeasuredRun, finding: Finding) -> bool:
    lines, source = account(run), finding.source
    places = (chain[-1][:2] for chain, _ in lines.calls(_UNCOMPILABLE)) if lines else ()
    return bool(source and (source.file, source.line) in places)


def _holds_steps(run: MeasuredRun, row: Row) -> bool:
    """Whether the line's function is one that was called before the steps, and not in them."""
    if not (lines := account(run)):
        return False
    own = lines.chains_at((row["source_file"], row["source_line"]))
    return any(not lines.runs(chain[:-1]) for chain in own)


def _with_obstacles(run: MeasuredRun, finding: Finding) -> Finding:
    lines, source = account(run), finding.source
    if not (lines and source):
        return finding
    own = lines.chains_at((source.file, source.line))
    found = [each for chain in own for each in obstacles.of_function(lines, chain)]
    return (
        replace(finding, fix=finding.fix + obstacles.warning(found), edits=[]) if found else finding
    )


def _describe(found: movement.Found) -> tuple[str, str, str]:
    main = found.main
    compiler = "jax.jit" if main["kind"] == "program chain" else "torch.compile"
    name = main["source_function"]
    if name and name.isidentifier() and name != "forward" and not _holds_steps(found.run, main):
        fix = f"Decorate {name} with @{compiler}."
    else:
        fix = f"Put these lines in a function, and decorate it with @{compiler}."
    return (
        "A formula passes over memory once for each operator",
        f"A chain of {movement.operator_names(main)} works on {main['subject']}: {found.cost}. "
        f"Fused, they would move {size(found.totals['avoided_bytes'])} less.",
        f"{fix} {_ROUNDING}",
    )
