"""Put the comparison of two runs together."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from dltoolkit.common.places import Source, place
from dltoolkit.common.wording import short_name
from dltoolkit.diagnosis.compare import comparability, noise, snapshots
from dltoolkit.diagnosis.compare.findings import finding_changes, timed_under_profiler
from dltoolkit.diagnosis.compare.measure import Measured
from dltoolkit.diagnosis.compare.model import (
    UNATTRIBUTED,
    CauseChange,
    Change,
    Difference,
    LineChange,
    MemoryChange,
    Outcome,
    Side,
)
from dltoolkit.diagnosis.compare.places import Places
from dltoolkit.diagnosis.compare.units import IncomparableError, on_one_unit
from dltoolkit.diagnosis.compare.verdict import verdict

MIN_CHANGE = 0.01  # Two runs of one program differ by this, however even their steps are.
MIN_UNTESTED_CHANGE = 0.05  # Where the noise is unknown.
BETWEEN = "work between steps"


def compare(before: Measured, after: Measured) -> Difference:
    if "memory" in (before.summary.basis, after.summary.basis):
        held = _memory(before, after)
        bare = _without_verdict(before, after, "")
        lines = Places(before.held, after.held)
        findings = finding_changes(before.summary, after.summary, lines, 0)
        return replace(
            bare,
            verdict=snapshots.verdict(before, after, held),
            memory=held,
            findings=findings if before.summary.basis == after.summary.basis else [],
        )
    try:
        before, after, recut = on_one_unit(before, after)
    except IncomparableError as error:
        return _without_verdict(before, after, str(error))
    is_paced = bool(before.pace and after.pace)
    old, new = (_at_pace(run) if is_paced else run.side for run in (before, after))
    change_ns = new.pace_ns - old.pace_ns
    change = change_ns / max(old.pace_ns, 1)
    beyond_noise = noise.differ(old.samples_ns, new.samples_ns, change_ns)
    outcome: Outcome = "slower" if change > 0 else "faster"
    if beyond_noise is False or abs(change) < (MIN_CHANGE if beyond_noise else MIN_UNTESTED_CHANGE):
        outcome = "unchanged"
    places = Places(before.sites, after.sites)
    findings = finding_changes(before.summary, after.summary, places, -change_ns)
    if not comparability.same_work(before, after):
        findings = [replace(finding, actual_ns=None) for finding in findings]
    difference = Difference(
        before=old,
        after=new,
        verdict="",
        outcome=outcome,
        change_ns=change_ns,
        change_share=change,
        noise_ns=noise.margin(old.samples_ns, new.samples_ns),
        beyond_noise=beyond_noise,
        causes=_causes(before, after),
        modules=_by("module", before, after),
        lines=_lines(before, after, places),
        operators=_by("operator", before, after),
        memory=_memory(before, after),
        findings=findings,
        warnings=[
            *filter(None, [recut]),
            *comparability.doubts(before, after),
            *(() if is_paced else timed_under_profiler(before.summary, after.summary, findings)),
            *_own_warnings(before, after),
        ],
        shortfall=comparability.shortfall(before, after, is_recut=bool(recut)),
    )
    return replace(difference, verdict=verdict(difference, bool(before.turns or after.turns)))


def _at_pace(run: Measured) -> Side:
    """With the pace that the job kept without a profiler."""
    assert run.pace
    samples = [ns + run.pace.between_ns for ns in noise.stretches(run.pace.samples_ns)]
    return replace(run.side, pace_ns=run.pace.ns, samples_ns=samples or [run.pace.ns], between_ns=0)


def _without_verdict(before: Measured, after: Measured, why: str) -> Difference:
    """Nothing of one run is set against the other: a finding may be gone for lack of work."""
    return Difference(
        before=before.side,
        after=after.side,
        verdict=f"The runs cannot be compared. {why}",
        outcome="incomparable",
        change_ns=None,
        change_share=None,
        noise_ns=None,
        beyond_noise=None,
        causes=[],
        modules=[],
        lines=[],
        operators=[],
        memory=[],
        findings=[],
        warnings=_own_warnings(before, after),
    )


def _sums(
    before: Iterable[tuple[str, float]], after: Iterable[tuple[str, float]]
) -> list[tuple[str, int, int]]:
    """Each name's two totals, the largest difference first."""
    values: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((before, after)):
        for name, value in items:
            values[name][side].append(value or 0)
    totals = [(name, round(math.fsum(a)), round(math.fsum(b))) for name, (a, b) in values.items()]
    return sorted(totals, key=lambda row: (-abs(row[2] - row[1]), -row[1], row[0]))


def _changes(
    before: Iterable[tuple[str, float]], after: Iterable[tuple[str, float]]
) -> list[Change]:
    return [Change(name, old, new, new - old) for name, old, new in _sums(before, after)]


def _causes(before: Measured, after: Measured) -> list[CauseChange]:
    sides = before.summary.breakdown, after.summary.breakdown
    causes = {cost.label: cost.cause for side in sides for cost in side}
    old, new = ([(cost.label, cost.per_step_ns) for cost in side] for side in sides)
    if before.pace and after.pace and (before.pace.between_ns or after.pace.between_ns):
        causes[BETWEEN] = "between-steps"
        old.append((BETWEEN, before.pace.between_ns))
        new.append((BETWEEN, after.pace.between_ns))
    return [CauseChange(**vars(change), cause=causes[change.name]) for change in _changes(old, new)]


def _by(column: str, before: Measured, after: Measured) -> list[Change]:
    """Empty unless both runs recorded the column, since all would seem to have moved."""
    if not all(any(row[column] for row in run.work) for run in (before, after)):
        return []
    named = short_name if column == "operator" else str
    return _changes(
        *(
            [(named(row[column] or UNATTRIBUTED), row["ns"]) for row in run.work]
            for run in (before, after)
        )
    )


def _name(source: Source | None) -> str:
    gone = source and source.line is not None and not source.exact
    return f"{place(source)} (before)" if gone else place(source) or UNATTRIBUTED


def _lines(before: Measured, after: Measured, places: Places) -> list[LineChange]:
    if not all(any(row["source_file"] for row in run.sites) for run in (before, after)):
        return []
    sides = places.of_rows(before.sites, after.sites)
    code = {
        _name(at): row["code"]
        for side in sides
        for at, row in side
        if at and at.line and row["code"]
    }
    changes = _changes(*([(_name(at), row["ns"]) for at, row in side] for side in sides))
    return [LineChange(**vars(change), code=code.get(change.name)) for change in changes]


def _memory(before: Measured, after: Measured) -> list[MemoryChange]:
    if not before.held or not after.held or before.peak_on_host != after.peak_on_host:
        return []
    places = Places(before.sites + before.held, after.sites + after.held)
    sides = places.of_rows(before.held, after.held)
    held = ([(_name(at), row["bytes"]) for at, row in side] for side in sides)
    return [MemoryChange(*row) for row in _sums(*held)]


def _own_warnings(before: Measured, after: Measured) -> list[str]:
    old, new = before.summary.warnings, after.summary.warnings
    return [
        *(f"{'Both runs' if warning in new else 'Before'}: {warning}" for warning in old),
        *(f"After: {warning}" for warning in new if warning not in old),
    ]
