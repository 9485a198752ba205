"""Which findings went away or appeared, and what their going gained."""

from collections.abc import Iterator

from dltoolkit.common.wording import duration
from dltoolkit.diagnosis import rules
from dltoolkit.diagnosis.compare.model import FindingChange, Status
from dltoolkit.diagnosis.compare.places import Places
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.summary.model import SHOWN_OVERHEAD, Summary


def finding_changes(
    before: Summary, after: Summary, places: Places, gain_ns: int
) -> list[FindingChange]:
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

    def actual(finding: Finding) -> int | None:
        return _own_gain(finding, before, after, gain_ns) if fixed[1:] else gain_ns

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
            actual_ns=actual(old) if old and old in fixed else None,
        )

    return [
        *(change("gone", old, None) for old in gone),
        *(change("new", None, new) for new in later.values()),
        *(change("remains", old, new) for old, new in pairs),
    ]


def _went_with_its_cause(finding: Finding, after: Summary) -> bool:
    """A rule is also skipped when the fix took away all that it looks at, such as the loader."""
    return after.basis != "missing" and (after.recorded or finding.rule == "input-stall")


def _own_gain(finding: Finding, before: Summary, after: Summary, gain_ns: int) -> int | None:
    """The part of the step's gain that the finding's own causes lost."""
    if not (causes := rules.get(finding.rule).causes):
        return None
    old, new = (
        sum(cost.per_step_ns for cost in run.breakdown if cost.cause in causes)
        for run in (before, after)
    )
    # The causes are those of profiled steps. The profiler costs by the event, so what those gained
    # beyond the job lies among the small operators.
    overhead_ns = max(before.mean_step_ns - after.mean_step_ns - gain_ns, 0)
    return old - new - (overhead_ns if "launch" in causes else 0)


def timed_under_profiler(
    before: Summary, after: Summary, changes: list[FindingChange]
) -> Iterator[str]:
    """A warning, where a predicted and an actual gain cannot be put on one footing."""
    if all(change.actual_ns is None for change in changes):
        return
    step_ns = before.replay and before.replay.step_ns
    if step_ns and step_ns < (1 - SHOWN_OVERHEAD) * before.mean_step_ns:
        yield (
            "Gains are predicted for a run without the profiler, but were measured with it: it "
            f"added about {duration(before.mean_step_ns - step_ns)} before the change."
            + ("" if before.recorded and after.recorded else " `dltoolkit record` times both.")
        )
