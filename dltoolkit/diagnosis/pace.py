"""The pace that a recorded job keeps without a profiler, and how its profiled steps compare."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from dltoolkit.common.wording import duration
from dltoolkit.diagnosis.findings import Finding, Outlook
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.store.catalog import Catalog
from dltoolkit.store.clock import Line, Loader, Stretch, Workers

SAME_RATIO = 1.1  # Ranks keep pace with each other. The first speaks for those this close to it.
CHANGED_RATIO = 1.5  # Between the profiled steps and the job's, beyond what the profiler can cost.
QUEUE_RATIO = 1.25
SLOWDOWN_RATIO = 1.2
LEAST_RANGES = 12
UNSEEN_RATIO, UNSEEN_NS = 100, 5_000_000_000  # Of a line that took the job, against its trace.
EVENT_NS = 3_000  # What a profiler can take to record one.

_EVENTS = """
SELECT max(events / steps) FROM rank_pace JOIN (
    SELECT rank_id, count(*) AS events FROM events e JOIN (
        SELECT rank_id, trace_id, min(start_ns) AS from_ns, max(start_ns + dur_ns) AS to_ns
        FROM windows WHERE role = 'steady' GROUP BY ALL) USING (trace_id)
    WHERE e.start_ns BETWEEN from_ns AND to_ns GROUP BY rank_id) USING (rank_id)"""


@dataclass(frozen=True)
class Pace:
    step_ns: int
    samples_ns: list[int]  # Lengths of steps, or means of several, which show the noise.
    between_ns: int = 0  # Validation, checkpoints and the like, shared out over the steps.

    @property
    def ns(self) -> int:
        return self.step_ns + self.between_ns


@dataclass(frozen=True)
class WholeJob:
    wall_ns: int
    has_ended: bool
    steps: int
    recording_ns: int
    stretches: list[Stretch]
    series: list[tuple[int, int, int]]  # The first step, how many, and their mean length.
    compiling_ns: int = 0  # In XLA's compiler.
    compiled_at: tuple[tuple[Line, int], ...] = ()

    @property
    def loop_ns(self) -> int:
        """The steps, and what recurs between them."""
        return sum(each.ns for each in self.stretches if each.recurs or each.part == "steps")


@dataclass(frozen=True)
class Clocked:
    """What a recording knows of one rank besides its trace."""

    rank: int | None = None
    pace: Pace | None = None
    job: WholeJob | None = None
    loaders: tuple[Loader, ...] = ()
    workers: tuple[Workers, ...] = ()
    scan_turns: int | None = None
    is_open_ended: bool = False  # Then those turns are an estimate, and the least there were.
    failure: str | None = None  # The kind of exception that ended the program.


def clocked(run: MeasuredRun) -> list[Clocked]:
    """By rank. A trace's own header can hold anything under these names, which is passed over."""
    return run.catalog.shared(_ranks) if run.recordings else []


def job_rank(run: MeasuredRun) -> Clocked | None:
    """The first rank that has an account of the whole job."""
    return next((each for each in clocked(run) if each.job), None)


def finished_job(run: MeasuredRun) -> WholeJob | None:
    """None unless it ran to its own end, so that its length is known."""
    jobs = (rank.job for rank in clocked(run) if not rank.failure)
    return next((job for job in jobs if job and job.has_ended), None)


def unseen_work(run: MeasuredRun) -> Stretch | None:
    """The line that a job without steps spent its time on, if the trace has only its set-up."""
    rank = job_rank(run)
    if not (rank and rank.job and run.paces) or rank.job.steps or rank.scan_turns:
        return None
    judged_ns = max(each["mean_ns"] * each["steps"] for each in run.paces.values())
    later = (each for each in rank.job.stretches if each.line and each.part != "start-up")
    longest = max(later, key=lambda each: each.ns, default=None)
    return longest if longest and longest.ns > max(UNSEEN_RATIO * judged_ns, UNSEEN_NS) else None


def failed_in_set_up(run: MeasuredRun) -> bool:
    """Whether an error ended the script in or before its warm-up, and before any long work."""
    rank = job_rank(run)
    if not (rank and rank.job) or rank.failure in (None, "KeyboardInterrupt"):
        return False
    working_ns = sum(each.ns for each in rank.job.stretches if each.part != "start-up")
    return not (rank.job.steps or rank.scan_turns) and working_ns < UNSEEN_NS


def pace(run: MeasuredRun) -> Pace | None:
    """None unless the steps were clocked."""
    paces = [each.pace for each in clocked(run) if each.pace]
    slowest_ns = max((each.ns for each in paces), default=0)
    return next((each for each in paces if each.ns * SAME_RATIO >= slowest_ns), None)


def unprofiled_ns(run: MeasuredRun) -> int | None:
    """The step alone. A recording without a clock has three such steps, which may be untypical."""
    if kept := pace(run):
        return kept.step_ns
    timed_ns = _timed_ns(run)
    return timed_ns if timed_ns and not _has_changed(run, timed_ns) else None


def comparable_ns(run: MeasuredRun, profiled_ns: int, step_ns: int) -> int:
    """The job's step, as far as it does what the profiled ones did.

    A machine's speed drifts. But steps that are far longer, or only some of them, do more.
    """
    kept = pace(run)
    typical_ns = round(statistics.median(kept.samples_ns)) if kept and kept.samples_ns else 0
    is_drift = profiled_ns < typical_ns <= CHANGED_RATIO * profiled_ns
    return min(step_ns, typical_ns if is_drift else profiled_ns)


def slowdown(
    series: list[tuple[int, int, int]], least: int = LEAST_RANGES
) -> tuple[int, int] | None:
    """The step in the first and last third of `WholeJob.series`, if it grew all the way."""
    if len(series) < least:
        return None
    edges = (len(series) * n // 3 for n in range(4))
    first, middle, last = (_mean_ns(series[a:b]) for a, b in itertools.pairwise(edges))
    is_slower = last > SLOWDOWN_RATIO * first and first <= middle <= SLOWDOWN_RATIO * last
    return (first, last) if is_slower else None


def is_inflated_scan(run: MeasuredRun) -> bool:
    """Whether the gaps in the profiled turns of a compiled loop may be mostly the profiler's."""
    if not any(each.scan_turns for each in clocked(run)):
        return False
    if not (kept := pace(run)):
        return _may_be_inflated(run)
    return any(each["mean_ns"] > CHANGED_RATIO * kept.ns for each in run.paces.values())


def is_profiled(finding: Finding) -> bool:
    """Whether its saving is for a profiled step, and not at the job's pace already."""
    return not finding.evidence.keys() & {"job_ns", "pace_ns"}


def at_pace(
    run: MeasuredRun, findings: list[Finding], outlook: Outlook | None, is_alike: bool
) -> tuple[list[Finding], Outlook | None]:
    """Savings were found in profiled steps. They keep their share of the job's.

    `is_alike` says that the job's steps are known to do the same, however much longer they take.
    """
    if not (kept := pace(run)) or not run.paces:
        return findings, outlook
    mean_ns = max(each["mean_ns"] for each in run.paces.values())
    replayed_ns = (outlook and outlook.step_ns) or mean_ns

    def scaled(ns: int | None, base_ns: int) -> int | None:
        step_ns = kept.step_ns if is_alike else comparable_ns(run, base_ns, kept.step_ns)
        return ns and ns * step_ns // max(base_ns, 1)

    def paced(finding: Finding) -> Finding:
        base_ns = replayed_ns if finding.saving_kind == "replay" else mean_ns
        saving_ns, detail = scaled(finding.saving_ns, base_ns), finding.detail
        if (saving_ns or 0) > SAME_RATIO * (finding.saving_ns or 0):
            detail += " The saving is for the job's steps, which are longer than the profiled ones."
        return replace(finding, saving_ns=saving_ns, detail=detail)

    findings = [paced(f) if is_profiled(f) else f for f in findings]
    if outlook and outlook.step_ns:
        outlook = replace(
            outlook, step_ns=kept.ns, saving_ns=scaled(outlook.saving_ns, replayed_ns)
        )
    return findings, outlook


def doubts(run: MeasuredRun, findings: list[Finding]) -> Iterator[str]:
    """Warnings about the pace."""
    ranks, kept = clocked(run), pace(run)
    timed_ns = kept.step_ns if kept else _timed_ns(run)
    profiled_ns = max((each["mean_ns"] for each in run.paces.values()), default=0)
    # A saving that is larger than a whole profiled step says what the other steps do besides.
    is_told = any("pace_ns" in f.evidence and (f.saving_ns or 0) > profiled_ns for f in findings)
    if timed_ns and not is_told and _has_changed(run, timed_ns):
        yield (
            f"Without the profiler a step took {duration(timed_ns)}, against "
            f"{duration(profiled_ns)} for the profiled ones. The profiler cannot explain that, so "
            "the pace changed and the findings may be untypical. Record again with "
            f"{_later_steps(run, timed_ns)}, on cores of your own."
        )
    elif kept and _was_paused(run, kept.step_ns):
        yield (
            "The profiled steps have more time without a recorded cause than a whole step takes "
            "without the profiler. Other programs probably had the cores, so the shares of those "
            "steps are untypical. Record again on cores of your own."
        )
    if not kept and any(each.scan_turns for each in ranks) and _may_be_inflated(run):
        yield (
            "The job is one compiled loop, which could not be timed without the profiler. "
            "Its steps are that loop's turns, whose operators are so short that "
            "they look longer than they are."
        )
    for each in ranks[:1] if kept else ():
        for workers in feeding_workers(each):
            batch_ns = workers.ns // (workers.batches * workers.loader.workers)
            if kept and batch_ns > QUEUE_RATIO * kept.ns:
                yield (
                    f"The loader's workers deliver a batch every {duration(batch_ns)}, and the "
                    "steps were faster only because they had a queue of batches to use up. A "
                    "longer job will wait for the loader. Record more steps to see that."
                )


def feeding_workers(rank: Clocked) -> list[Workers]:
    """Those of the loaders that the steps take their batches from."""
    feeding = {loader.made_at for loader in rank.loaders if loader.feeds_steps}
    return [w for w in rank.workers if w.loader.made_at in feeding and w.batches * w.loader.workers]


def _later_steps(run: MeasuredRun, step_ns: int) -> str:
    """The options that profile steps of that length, as in a later stage of the training."""
    series = rank.job.series if (rank := job_rank(run)) and rank.job else []
    alike = [step_ns / QUEUE_RATIO < ns < step_ns * QUEUE_RATIO for *_, ns in series]
    first = next((n for n in range(1, len(series)) if sum(alike[n : n + 3]) == 3), 0)
    if 2 * sum(alike[:first]) < first:
        return f"--warmup {series[first][0]}"
    return "a larger --warmup and more --steps"


def _mean_ns(series: list[tuple[int, int, int]]) -> int:
    """Without the slowest, which may be an accident."""
    kept = sorted((ns, count) for _, count, ns in series)[:-1]
    return sum(ns * count for ns, count in kept) // max(sum(count for _, count in kept), 1)


def _ranks(catalog: Catalog) -> list[Clocked]:
    found = filter(None, map(_clocked, MeasuredRun(catalog).recordings))
    return sorted(found, key=lambda each: each.rank or 0)


def _clocked(recording: dict[str, Any]) -> Clocked | None:
    try:
        found = msgspec.convert(recording, Clocked)
    except msgspec.ValidationError:
        return None
    if found.pace and found.job:
        between_ns = sum(stretch.ns for stretch in found.job.stretches if stretch.recurs)
        kept = replace(found.pace, between_ns=between_ns // max(found.job.steps, 1))
        return replace(found, pace=kept)
    return found


def _timed_ns(run: MeasuredRun) -> int | None:
    times = (recording.get("unprofiled_step_ns") for recording in run.recordings)
    return max((ns for ns in times if isinstance(ns, int)), default=None)


def _may_be_inflated(run: MeasuredRun) -> bool:
    mean_ns = max((each["mean_ns"] for each in run.paces.values()), default=0)
    return bool(
        (run.catalog.scalar(_EVENTS) or 0) * EVENT_NS * SAME_RATIO > (SAME_RATIO - 1) * mean_ns
    )


def _was_paused(run: MeasuredRun, step_ns: int) -> bool:
    unexplained_ns = max((run.cost(rank, "unexplained") for rank in run.paces), default=0)
    return _is_beyond_profiler(run, unexplained_ns - step_ns)


def _is_beyond_profiler(run: MeasuredRun, gap_ns: float) -> bool:
    """Whether that is more than the profiler can add to a step."""
    from dltoolkit.analyses.replay.overhead import MOST_EVENT_NS

    return gap_ns > 0 and gap_ns > (run.catalog.scalar(_EVENTS) or 0) * MOST_EVENT_NS


def _has_changed(run: MeasuredRun, timed_ns: int) -> bool:
    if not run.paces:
        return False
    lengths = [max(each[name] for each in run.paces.values()) for name in ("median_ns", "mean_ns")]
    ratio = CHANGED_RATIO if pace(run) else QUEUE_RATIO
    is_faster = _is_beyond_profiler(run, min(lengths) - ratio * timed_ns)
    return bool(timed_ns > ratio * max(lengths) or is_faster)
