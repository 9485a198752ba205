import re
from collections.abc import Iterator

from dltoolkit.analyses.replay.changes import Without
from dltoolkit.common.wording import duration
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.account import Lines, account
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun, Saving, main_source
from dltoolkit.diagnosis.pace import pace
from dltoolkit.diagnosis.rules.base import MIN_SHARE, MissingEvidenceError, rule, with_remedy
from dltoolkit.diagnosis.rules.shared import loading

_TITLE = "Garbage collection stops the loop"
_DELETE = (
    "Delete this {}) call. Unused tensors are freed without it, unless objects refer to each "
    "other. If memory then grows, call it every few hundred steps."
)
_COLLECT = re.compile(r"(?<![\w.])(gc\.collect|collect|(\w+\.)*(release|free)_memory)\(")


@rule("gc-pause", "garbage collection", causes=("gc",))
def gc_pause(run: MeasuredRun) -> Iterator[Finding]:
    """Python's garbage collector stops the loop.

    Why: a full collection visits every Python object, and nothing is launched meanwhile. With
    many ranks, each one's pause holds up all the others.

    Fix: call `gc.freeze()` once the model and the data are set up, so that they are not visited
    again. Remove `gc.collect()` from the loop. With many ranks, call `gc.disable()` and collect on
    all of them at the same step.

    Saving: what the mean step gains without collections.

    When it is wrong: pauses are rare, so a short recording over- or understates their average.
    A lone pause is not reported if the job's own pace shows that there are few like it.
    The source is where the collector happened to start, not what made the objects.

    Recording: `dltoolkit record` marks collections, though in JAX it sees only `gc.collect()`.
    PyTorch's own profiler marks them with `with_stack=True` and
    `experimental_config=_ExperimentalConfig(record_python_gc_info=True)`.
    """
    if "gc" not in run.activities:
        if run.is_xla and (lines := account(run)):
            yield from _sampled(lines)
        if run.recordings:
            return  # In PyTorch it marks every collection, so there were none.
        how = run.how_to_record("see `dltoolkit explain gc-pause`")
        raise MissingEvidenceError("no collection was recorded", how)
    saving = run.without("gc")
    if not saving or saving.share < MIN_SHARE:
        return
    sites = run.sites(saving.rank, "gc")
    source = main_source(sites)
    if _is_accident(run, saving, sites):
        return
    call = _COLLECT.search(run.bare_code_at(source))
    if not call and loading.causes_collections(run):
        return  # They are a part of `input-stall`.
    fix = "Call gc.freeze() after setting up the model and the data, before the loop."
    if call:
        fix = _DELETE.format(call[0])
    elif any("collect" in (site["name"] or "") for site in sites):
        fix = "Remove gc.collect() from the loop, or call it only every few hundred steps."
    finding = saving.finding(
        "bound",
        title=_TITLE,
        detail=f"Pauses of up to {duration(max(site['longest_ns'] for site in sites))} hit "
        f"{saving.evidence['steps_hit']} of {saving.evidence['steps']} steps.",
        fix=fix,
        source=source,
    )
    if call:
        finding = finding.with_edit("remove-call", name="gc.collect")
    elif "freeze" in fix:
        finding = finding.with_edit("freeze")
    yield with_remedy(finding, Without("gc"))


def _sampled(lines: Lines) -> Iterator[Finding]:
    """A recording of JAX marks no collections, but samples the lines that ask for them."""
    times = lines.sampled(lambda s: s.lines and "gc.collect(" in lines.code(s.lines[-1]))
    for chain, ns in times.most_common(1):
        if (ns := round(min(ns, lines.spare_ns))) >= MIN_SHARE * lines.step_ns:
            detail, fix = f"That takes {duration(ns)} a step.", _DELETE.format("gc.collect(")
            finding = lines.finding("bound", _TITLE, detail, fix, chain[-1], ns)
            yield finding.with_edit("remove-call", name="gc.collect")


def _is_accident(run: MeasuredRun, saving: Saving, sites: list[Row]) -> bool:
    """One long pause fell into the profiled steps, and the job's pace has no room for more."""
    kept, steps = pace(run), run.paces[saving.rank]
    once_ns = max(site["longest_ns"] for site in sites) / steps["steps"]
    if not kept or run.share(saving.rank, saving.ns - once_ns) >= MIN_SHARE:
        return False
    return bool(kept.step_ns < steps["mean_ns"] - once_ns / 2)
