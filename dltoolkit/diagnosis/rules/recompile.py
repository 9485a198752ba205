import re
from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.analyses.replay.changes import Without
from dltoolkit.common.places import Source, source_of
from dltoolkit.common.wording import count, duration
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.account import account
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, main_source
from dltoolkit.diagnosis.rules.base import MIN_SHARE, rule, with_remedy
from dltoolkit.diagnosis.rules.shared import recompiled_calls
from dltoolkit.diagnosis.rules.shared.compiling import (
    compiled_functions,
    compiles_recur,
    resized_operation,
)

_RECURRING = """
SELECT b.rank, per_step_ns AS saving_ns, b.steps_hit, steps,
    r.* EXCLUDE (run_id, rank, steps_hit, steady_ns, total_ns)
FROM step_budget b LEFT JOIN (FROM recompiles WHERE steady_compiles > 0
    QUALIFY row_number() OVER (PARTITION BY rank ORDER BY steady_ns DESC, function) = 1) r
  ON r.rank IS NOT DISTINCT FROM b.rank WHERE cause = 'compile'""".strip()

_GAVE_UP = "FROM recompiles WHERE gave_up ORDER BY total_ns DESC, rank, function, source_file"

_TORCH_FIXES = {
    r"size mismatch|stride mismatch|\.size\(\)": "Pass dynamic=True to torch.compile, or pad the "
    "inputs to a few fixed sizes.",
    r"dtype mismatch|requires_grad|GLOBAL_STATE|dispatch key": "Call it with the same dtypes, "
    "device and gradient mode each time.",
    r"___check_(obj|type)_id": "Pass the same objects each time, and create modules and functions "
    "outside the loop.",
    r"==": "Pass the value that changes as a tensor, not as a Python number. A large one, such as "
    "a time, needs dtype=torch.float64.",
}
_JAX_FIXES = {
    r"changed from": "Keep the arguments' shapes and dtypes fixed: pad to a few sizes and mask.",
    r"static argument": "Pass the value that changes as an ordinary argument: take it out of "
    "static_argnames, and do not close over it.",
    r"jitted anew": "Call jax.jit once, outside the loop, and reuse the function that it returns.",
}

_RESIZED = (
    "An array has another size in each step, and JAX compiles each operation for each size. If it "
    "gathers results, append them to a Python list and stack that once. Otherwise keep its size "
    "fixed and mask with jnp.where, or do this in NumPy."
)


@rule("recompile", "compiling", causes=("compile",))
def recompile(run: MeasuredRun) -> Iterator[Finding]:
    """A function is compiled again and again, or so often that the compiler gave up on it.

    Why: compiled code is made for particular shapes, dtypes and Python values. A call that fits
    no earlier version compiles a new one, which takes far longer than running it. After eight
    versions torch.compile stops, and such calls run eagerly.

    Fix: stop the thing that changes from being part of the program. In PyTorch, compile with
    `dynamic=True` and pass changing numbers as tensors. In JAX, pad to a few shapes, keep changing
    values out of `static_argnames`, and call `jax.jit` outside the loop.

    Saving: what the mean step gains without compiling. A recording also samples the compiling that
    the profiled steps miss. A function that was given up on has no saving, since the trace cannot
    say how fast it would be. Its evidence has the time that went into its versions.

    When it is wrong: a fixed set of shapes stops compiling once each has been seen, so record
    later in the run. A recording names the call whose argument changes, or the line that makes it
    static, or the one that makes a new function. Otherwise the source is the compiled function.
    JAX records no reason: it is inferred by comparing the last two programs.
    """
    if not compiles_recur(run):
        if (lines := account(run)) and (sampled := recompiled_calls.now_and_then(lines)):
            yield sampled
        return
    saving = run.saving(_RECURRING) if "compile" in run.activities else None
    if saving and saving.share >= MIN_SHARE:
        row = saving.evidence
        detail = f"Compiling takes {duration(run.cost(saving.rank, 'compile'))} {run.a_step}" + (
            f", and hit {row['steps_hit']} of {row['steps']} steps" if run.has_steps else ""
        )
        if row["versions"]:
            detail += f". It has {count(row['versions'], 'version')} by now"
        finding = saving.finding(
            "bound",
            title=f"{_name(row)} is compiled again and again",
            detail=f"{detail}. {_why(run, row)}",
            fix=_fix(run, row),
            source=_source(row) or main_source(run.sites(saving.rank, "compile")),
        )
        lines = account(run)
        if resized := resized_operation(run):
            source = source_of(resized | {"source_exact": True}) or finding.source
            finding = replace(finding, source=source, fix=_RESIZED)
        elif lines and (cause := recompiled_calls.at_call(lines, row["reason"] or "")):
            at, fix, edits = cause
            finding = replace(finding, source=Source(*at, exact=True), fix=fix, edits=edits)
        elif lines and (maker := recompiled_calls.decorated_in_steps(lines, row["function"])):
            source = Source(*maker, exact=True)
            finding = replace(
                finding, source=source, detail=f"{detail}.", fix=recompiled_calls.MAKE_ONCE
            )
        elif "dynamic=True" in finding.fix:
            finding = finding.with_edit("dynamic-shapes")
        elif "static argument" in (row["reason"] or ""):
            finding = finding.with_edit("not-static")
        elif lines and (call := recompiled_calls.compiling_call(lines)):
            finding = replace(finding, source=Source(*call, exact=True))
        yield with_remedy(finding, Without("compile"))
    elif any(row["gave_up"] for row in compiled_functions(run)):
        row = run.catalog.rows(_GAVE_UP)[0]
        detail = "Its calls fit none of its compiled versions, and no more are made."
        if row["versions"] and row["total_ns"]:
            detail += f" Its {count(row['versions'], 'version')} took {duration(row['total_ns'])}."
        finding = Finding(
            title=f"{_name(row)} reached the recompile limit and runs eagerly",
            detail=f"{detail} {_why(run, row)}",
            fix=_fix(run, row),
            source=_source(row),
            evidence=row,
            query=_GAVE_UP,
        )
        yield finding.with_edit("dynamic-shapes") if "dynamic=True" in finding.fix else finding


def _name(row: Row) -> str:
    name = row["function"]
    return "A function" if not name or name.startswith("frame ") else f"{name}()"


def _source(row: Row) -> Source | None:
    return source_of(row | {"source_exact": False})


def _why(run: MeasuredRun, row: Row) -> str:
    if row["reason"]:
        return f"{'Last time' if run.is_xla else 'The guard that failed'}: {row['reason']}."
    if run.is_xla:
        return "Run with jax_explain_cache_misses=True to see why."
    return "The reason is in the compile log: use `dltoolkit record`, or set TORCH_TRACE."


def _fix(run: MeasuredRun, row: Row) -> str:
    fixes = _JAX_FIXES if run.is_xla else _TORCH_FIXES
    for pattern, fix in fixes.items():
        if re.search(pattern, row["reason"] or ""):
            return fix
    if run.is_xla:
        return "Keep shapes and static arguments fixed, and call jax.jit outside the loop."
    return "Pass dynamic=True if shapes change, and pass changing Python numbers as tensors."
