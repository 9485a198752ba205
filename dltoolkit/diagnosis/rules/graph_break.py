import re
from collections.abc import Iterator

from dltoolkit.analyses.replay.changes import Trim
from dltoolkit.common.places import source_of
from dltoolkit.common.wording import count, duration
from dltoolkit.db.database import Row, literal
from dltoolkit.diagnosis.account import account
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, Saving
from dltoolkit.diagnosis.rules.base import MIN_SHARE, MissingEvidenceError, rule, with_remedy
from dltoolkit.store.account import Sample

_PLACE = "SELECT * EXCLUDE (run_id) FROM break_costs WHERE {} IS NOT DISTINCT FROM {}"
_TOGETHER = """
SELECT * EXCLUDE (run_id) REPLACE (sum(passes_per_step) OVER r AS passes_per_step,
    (sum(host_ns) OVER r)::BIGINT AS host_ns, (sum(unfused_ns) OVER r)::BIGINT AS unfused_ns,
    (sum(saving_ns) OVER r)::BIGINT AS saving_ns), count(*) OVER r AS places
FROM break_costs b WINDOW r AS (PARTITION BY rank)
QUALIFY row_number() OVER (r ORDER BY b.saving_ns DESC, source_file, source_line, region) = 1
""".strip()

_FIXES = {
    r"(?i)branching|data.dependent jump|control flow|generic_jump": "Replace the `if` on a tensor "
    "by torch.where or torch.cond, or test it outside the compiled function. With where, a NaN in "
    "the other branch spoils the gradient.",
    r"(?i)item\(?\)?|tolist|data.dependent op": "Keep the value as a tensor, and read it outside "
    "the compiled function.",
    r"(?i)dynamic shape op": "Keep sizes fixed: multiply by the mask or use torch.where, instead "
    "of selecting with it.",
    r"(?i)builtin|logging|print": "Move the call, such as print or logging, out of the compiled "
    "function.",
}


@rule("graph-break", "graph breaks")
def graph_break(run: MeasuredRun) -> Iterator[Finding]:
    """torch.compile meets code that it cannot trace, and cuts the function in two there.

    Why: at a break, the graph so far is run, Python takes over for one statement, and a second
    graph begins. Nothing is fused across the cut, so intermediate tensors go through memory, and
    each graph checks its guards and handles its arguments again. A break inside a loop leaves the
    whole function uncompiled.

    Fix: rewrite the line, or move it out of the compiled function. Branch with `torch.where` or
    `torch.cond`, and keep `.item()` and `print` outside. With `fullgraph=True`, torch.compile
    raises an error at the first break.

    Saving: what a step gains without the host's time between the two graphs, and without the
    longer of the two kernels beside the break if both are fused ones. For an uncompiled function
    it is the time of its operators, which is an upper bound.

    When it is wrong: the two kernels may not be fusable, and Python that is moved elsewhere still
    takes its time. A recording tells the two apart, and leaves a slow call of a library to
    `slow-python`. Without the compile log, an uncompiled function leaves no sign and is missed.
    """
    if "dynamo" not in run.compilers:
        return
    if not run.compilers["dynamo"]:
        raise MissingEvidenceError(
            "the compiled code is in no marked region",
            "Use a newer PyTorch, or run with TORCH_LOGS=graph_breaks.",
        )
    rows = run.catalog.rows("FROM break_costs")
    places = dict.fromkeys(
        _place(row) for row in rows if run.share(row["rank"], row["saving_ns"]) >= MIN_SHARE
    )
    # Many breaks are still one thing to fix if each is too small to mention, or if the report
    # could not say which is which.
    if len(rows) > len({row["rank"] for row in rows}) and not any(r["source_file"] for r in rows):
        places = {}
    for query in places or ([_TOGETHER] if rows else []):
        saving = run.saving(query)
        if saving and saving.share >= MIN_SHARE and not _is_own_work(run, saving):
            yield _finding(run, saving)


def _is_own_work(run: MeasuredRun, saving: Saving) -> bool:
    """Most of the time between the graphs goes to what the line calls, wherever it stands."""
    row, lines = saving.evidence, account(run)
    place = row["source_file"], row["source_line"]

    def is_own(sample: Sample) -> bool:
        is_library = sample.callee.partition(".")[0] not in ("", "torch")
        is_outside = is_library or sample.activity in ("numpy", "io", "sleep")
        return is_outside and any(line[:2] == place for line in sample.lines)

    own_share = lines.sampled_share(is_own) if lines and row["effect"] == "split" else 0
    return own_share * 2 > saving.share


def _place(row: Row) -> str:
    key = ("source_file", "source_line") if row["source_file"] else ("source_file", "region")
    values = ", ".join(literal(row[name]) for name in key)
    return _PLACE.format(f"({', '.join(key)})", f"({values})")


def _finding(run: MeasuredRun, saving: Saving) -> Finding:
    row = saving.evidence
    function = f"{row['source_function']}()" if row["source_function"] else "a compiled function"
    if row.get("places", 1) > 1:
        title = f"Graph breaks in {row['places']} places cut the compiled code apart"
    elif row["effect"] == "eager":
        title = f"A graph break leaves {function} uncompiled"
    else:
        title = f"A graph break cuts {function} in two"
    if row["effect"] == "eager":
        detail = f"Eager operators take {duration(row['unfused_ns'])} {run.a_step}."
    else:
        detail = (
            f"Going from graph to graph {count(row['passes_per_step'], 'time')} {run.a_step} "
            f"takes {duration(row['host_ns'])}"
        )
        if row["unfused_ns"]:
            detail += f", and {duration(row['unfused_ns'])} of work is kept from being fused"
        detail += "."
    if row["reason"]:
        detail += f" The reason: {row['reason'].rstrip('.')}."
    else:
        missing = "The reason is" if row["source_file"] else "The line and the reason are"
        detail += f" {missing} in the compile log. {run.how_to_record('set TORCH_TRACE')}"
    fix = next(
        (fix for pattern, fix in _FIXES.items() if re.search(pattern, row["reason"] or "")),
        "Rewrite the line, or move it out of the compiled function. With fullgraph=True, "
        "torch.compile says what it cannot trace.",
    )
    finding = saving.finding("bound", title, detail, fix, source_of(row | {"source_exact": True}))
    if "`if`" in fix:
        finding = finding.with_edit("where")
    if row["effect"] == "eager":  # How fast it would be when compiled is not in the trace.
        return finding
    return with_remedy(finding, Trim(row["host_ns"], row["unfused_ns"]))
