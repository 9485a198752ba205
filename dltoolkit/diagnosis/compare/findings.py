"""Which findings went away or appeared, and what their going gained."""

from collections.abc import Iterator

from dltoolkit.common.wording import duration
from dltoolkit.diagnosis import rules
from dltoolkit.diagnosis.compare.model import FindingChange, Status
from dltoolkit.diagnosis.compare.places import Places
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.summary.model import SHOWN_OVERHEAD, UNEVEN_RATIO, Summary
from dltoolkit.recording.settings import UNPROFILED_STEPS

DISAGREEING = 0.10  # Of the step, between the gains with and without the profiler.


def finding_changes(before: Summary, after: Summary, places: Places) -> list[FindingChange]:
    """The gone come first, then the new. One that could not be checked again is left out."""
    later = dict(enumerate(after.findings))
    twins: dict[int, Finding] = {}
    for same_place in (True, False):
        for number, old in enumerate(before.findings):
            for key, new in later.items():
                if number in twins or old.rule != new.rule:
                    continue
                if not same_place or places.before(old.source) == places.after(new.source):
                    twins[number] = later.pop(key)
                    break
    unchecked = {skipped.rule for skipped in after.skipped}
    gone = [
        old
        for number, old in enumerate(before.findings)
        if number not in twins and (old.rule not in unchecked or _went_with_its_cause(old, after))
    ]
    pairs = [(before.findings[number], new) for number, new in sorted(twins.items())]
    shrunk = [old for old, new in pairs if (new.saving_ns or 0) * 2 < (old.saving_ns or 0)]
    fixed = [old for old in gone + shrunk if old.saving_ns]

    def change(status: Status, old: Finding | None, new: Finding | None) -> FindingChange:
        shown = new or old
        assert shown
        return FindingChange(
            status=status,
            rule=shown.rule,
            title=shown.title,
            source=shown.source,
            before_ns=old.saving_ns if old else None,
            after_ns=new.saving_ns if new else None,
            actual_ns=_gain(old, before, after, not fixed[1:]) if old and old in fixed else None,
        )

    return [
        *(change("gone", old, None) for old in gone),
        *(change("new", None, new) for new in later.values()),
        *(change("remains", old, new) for old, new in pairs),
    ]


def _went_with_its_cause(finding: Finding, after: Summary) -> bool:
    """A rule is also skipped when the fix took away all that it looks at, such as the loader."""
    return after.basis != "missing" and (after.recorded or finding.rule == "input-stall")


def _gain(finding: Finding, before: Summary, after: Summary, alone: bool) -> int | None:
    """The step's whole gain if nothing else went; else what the finding's own causes lost.

    A replayed saving is for a run without the profiler. So is its gain, where both runs timed one.
    """
    gain_ns = before.mean_step_ns - after.mean_step_ns
    timed = unprofiled_steps(before, after) if finding.saving_kind == "replay" else None
    overhead_ns = gain_ns - (timed[0] - timed[1]) if timed else 0
    if alone:
        return gain_ns - overhead_ns
    if not (causes := rules.get(finding.rule).causes):
        return None
    old, new = (
        sum(cost.per_step_ns for cost in run.breakdown if cost.cause in causes)
        for run in (before, after)
    )
    # The profiler costs by the event, so its time lies among the small operators.
    return old - new - (overhead_ns if "launch" in causes else 0)


def unprofiled_steps(before: Summary, after: Summary) -> tuple[int, int] | None:
    """Both runs' mean steps with the profiler off, if `dltoolkit record` timed them.

    It gives the median of a few steps, so the mean's excess over the median is added again.
    """
    old, new = (
        run.unprofiled_step_ns and run.unprofiled_step_ns + _stalls_ns(run)
        for run in (before, after)
    )
    return (old, new) if old and new else None


def _stalls_ns(run: Summary) -> int:
    uneven = run.mean_step_ns > UNEVEN_RATIO * run.step_ns
    return run.mean_step_ns - run.step_ns if uneven else 0


def timed_under_profiler(
    before: Summary, after: Summary, changes: list[FindingChange]
) -> Iterator[str]:
    """A warning, where a predicted and an actual gain cannot be put on one footing."""
    if all(change.actual_ns is None for change in changes):
        return
    if timed := unprofiled_steps(before, after):
        gain_ns = before.mean_step_ns - after.mean_step_ns
        is_used = any(f.saving_kind == "replay" for f in before.findings)
        if is_used and abs(timed[0] - timed[1] - gain_ns) > DISAGREEING * before.mean_step_ns:
            yield (
                f"The actual gain rests on {UNPROFILED_STEPS} steps of each run without the "
                f"profiler: {duration(timed[0])} before and {duration(timed[1])} after. The other "
                "figures are of the recorded steps, which changed by another amount."
            )
        return
    step_ns = before.replay and before.replay.step_ns
    if step_ns and step_ns < (1 - SHOWN_OVERHEAD) * before.mean_step_ns:
        yield (
            "Gains are predicted for a run without the profiler, but were measured with it: it "
            f"added about {duration(before.mean_step_ns - step_ns)} before the change."
            + ("" if before.recorded and after.recorded else " `dltoolkit record` times both.")
        )
