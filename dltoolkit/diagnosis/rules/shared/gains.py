"""Turn each finding's own estimate into what replay says that its fix gains."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from dltoolkit.analyses.replay.changes import Change, Network, Scale, Trim, Without
from dltoolkit.common.wording import duration, percent
from dltoolkit.diagnosis.findings import Finding, Outlook
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import Remedied

if TYPE_CHECKING:
    from dltoolkit.analyses.replay.replay import Replay

CLOSE = 0.8  # A replayed gain and the rule's estimate that are further apart are explained.


def replayed(
    run: MeasuredRun, findings: list[Finding], join: Callable[[list[Finding]], list[Finding]]
) -> tuple[list[Finding], Outlook | None]:
    """The findings that still matter. There is no outlook if none has a remedy.

    `join` merges findings with one cause. It chooses by their savings, so it comes after replay.
    """
    if not any(isinstance(finding, Remedied) for finding in findings):
        return join(findings), None
    from dltoolkit.analyses.replay.replay import QUICK, Replay
    from dltoolkit.analyses.replay.sample import WithheldError

    try:
        replay = Replay(run.catalog, run.catalog.runs[0].manifest.run_id, QUICK)
    except WithheldError as why:
        return _plain(join(findings)), Outlook(withheld=str(why))
    error, steps = replay.error, replay.sample.steps
    if replay.doubt:
        return _plain(join(findings)), Outlook(None, error, steps, withheld=replay.doubt)

    is_partial = replay.is_blind or len(run.paces) < run.world_size
    warming = (f for f in findings if f.rule == "warm-up" and isinstance(f, Remedied))
    warm = next((f.remedy for f in warming), ())
    kept = join([judged for f in findings if (judged := _judged(replay, f, is_partial, warm))])
    remedies = [change for f in kept if isinstance(f, Remedied) for change in f.remedy]
    together_ns = replay.gain(*remedies).ns if remedies else None
    if run.system_profiler:
        kept += _behind_launches(replay, findings, kept)
    return _plain(kept), Outlook(replay.step_ns, error, steps, together_ns)


def _behind_launches(
    replay: "Replay", findings: list[Finding], kept: list[Finding]
) -> list[Finding]:
    """Faster kernels that gain nothing only because the host cannot keep up with them.

    What Nsight Systems and rocprofv3 cost the host is unknown, so the replay cannot take it out.
    """
    bound = (f.remedy for f in kept if f.rule == "launch-bound" and isinstance(f, Remedied))
    if not (launches := next(bound, ())):
        return []
    first_ns, told = replay.gain(*launches).ns, {f.rule for f in kept}
    hidden: list[Finding] = []
    for finding in findings:
        if finding.rule in told or not isinstance(finding, Remedied):
            continue
        if all(isinstance(change, Scale) for change in finding.remedy):
            alone_ns = replay.gain(*finding.remedy).ns
            gain_ns = replay.gain(*launches, *finding.remedy).ns - first_ns
            least_ns = max(finding.min_share * (replay.step_ns - first_ns), 1)
            if gain_ns >= least_ns and alone_ns < finding.min_share * replay.step_ns:
                detail = (
                    f"{finding.detail} The fix saves about {duration(gain_ns)} once the host "
                    "launches fast enough, and little before."
                )
                hidden.append(replace(finding, detail=detail, saving_ns=None, saving_kind=None))
    return hidden


def _judged(
    replay: "Replay", finding: Finding, is_partial: bool, warm: tuple[Change, ...]
) -> Finding | None:
    """None if its fix gains too little. It keeps its remedy only with a replayed saving.

    `warm` takes start-up out of a cold recording. Faster kernels are judged in what it leaves.
    """
    if not isinstance(finding, Remedied):
        return finding
    warm = warm if all(isinstance(change, Scale) for change in finding.remedy) else ()
    gain, own = replay.gain(*warm, *finding.remedy), finding.plain()
    cold_ns = replay.gain(*warm).ns if warm else 0
    gain_ns, step_ns = gain.ns - cold_ns, replay.step_ns - cold_ns
    if set(gain.idle) >= set(finding.remedy):  # It is too rare to be in the replayed steps.
        return own
    if gain_ns < max(finding.min_share * step_ns, 1):
        return replace(own, saving_ns=None) if own.saving_bytes else None
    if own.saving_ns is None:  # The replay only tells that it could matter.
        return own
    detail = own.detail + _difference(replay, finding, gain_ns)
    if step_ns < CLOSE * replay.step_ns:
        detail += (
            f" The saving is {percent(gain_ns / max(step_ns, 1))} of the time without start-up."
        )
    if is_partial and any(isinstance(change, Network) for change in finding.remedy):
        # Without the other ranks, waiting for them cannot be told from transfer: both are bounds.
        return replace(own, saving_ns=min(gain_ns, own.saving_ns), detail=detail)
    return replace(finding, saving_ns=gain_ns, saving_kind="replay", detail=detail)


def _difference(replay: "Replay", finding: Remedied, gain_ns: int) -> str:
    """A sentence on why the step gains clearly less, or more, than the rule measured."""
    own_ns = finding.saving_ns or 0
    on_host = any(isinstance(change, Without | Trim) for change in finding.remedy)
    if on_host and CLOSE * gain_ns > own_ns:
        return " The saving includes other parts of the step that the fix shortens too."
    if gain_ns >= CLOSE * own_ns:
        return ""
    why = "other work then sets the pace"
    if on_host and (replay.sample.mean_ns - replay.step_ns) * 4 >= own_ns - gain_ns:
        why = f"part of it is the profiler's own, or {why}"
    if f" {duration(own_ns)}" in finding.detail:
        return f" Not all of the {duration(own_ns)} is gained: {why}."
    return f" The fix removes about {duration(own_ns)}, but the step gains less: {why}."


def _plain(findings: list[Finding]) -> list[Finding]:
    return [f.plain() if isinstance(f, Remedied) else f for f in findings]
