"""What a report says of the whole job, of which the trace holds a few steps."""

from typing import get_args

from dltoolkit.common.places import source_of
from dltoolkit.common.wording import percent
from dltoolkit.db.database import literal
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.pace import clocked, job_rank, pace, slowdown
from dltoolkit.diagnosis.summary import memory
from dltoolkit.diagnosis.summary.model import Job, JobPart, Slowdown, StepRange
from dltoolkit.store.clock import Part

_PARTS = {
    "validation": "on validation",
    "checkpoint": "saving checkpoints",
    "epoch-start": "starting its epochs",
    "other": "between its steps",
}


def job(run: MeasuredRun) -> Job | None:
    """That of the first rank, which usually writes the checkpoints."""
    rank = job_rank(run)
    if not rank or not rank.job:
        return None
    rows = run.catalog.rows(f"FROM job_time WHERE rank IS NOT DISTINCT FROM {literal(rank.rank)}")
    parts = []
    for part in get_args(Part):
        own = [row for row in rows if row["part"] == part]
        ns = sum(row["ns"] for row in own)
        largest = max((r for r in own if r["source_file"]), key=lambda r: r["ns"], default=None)
        parts.append(JobPart(part, ns, ns / max(rank.job.wall_ns, 1), source_of(largest)))
    slower = slowdown(rank.job.series)
    return Job(
        wall_ns=rank.job.wall_ns,
        parts=parts,
        steps=rank.job.steps,
        recording_ns=rank.job.recording_ns,
        has_ended=rank.job.has_ended,
        series=[StepRange(*entry) for entry in rank.job.series],
        slowdown=slower and Slowdown(*slower),
    )


def opening(run: MeasuredRun, findings: list[Finding]) -> str:
    """Goes before the verdict on the steps: a crash, or what runs between them, if that is most."""
    failures = (rank.failure for rank in clocked(run) if rank.failure != "KeyboardInterrupt")
    if (failure := next(filter(None, failures), None)) and not memory.failure(findings):
        return f"The script failed with {failure}, so this is only what ran before that. "
    first, kept = next(iter(findings), None), pace(run)
    if kept and first and first.rule == "recompile" and "pace_ns" in first.evidence:
        share = percent((first.saving_ns or 0) / kept.ns)
        return f"After its start-up, the job spends {share} compiling again, now and then. "
    if not (kept and first and "job_ns" in first.evidence and first.rule == "between-steps"):
        return ""
    what = _PARTS[first.evidence["part"]]
    share = percent(first.evidence["per_step_ns"] / kept.ns)
    return f"After its start-up, the job spends {share} {what}. "
