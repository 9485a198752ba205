from collections.abc import Iterator

from dltoolkit.analyses.replay.changes import EvenRanks
from dltoolkit.common.wording import count, duration
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule, with_remedy
from dltoolkit.diagnosis.rules.shared.lateness import COMMUNICATION, START, lateness

_SHARE_OUT = "Give each rank the same amount of work: equal batches, of samples of like size."
_NODE = "Check the node for throttling (nvidia-smi -q -d PERFORMANCE) and for other processes."
_BINDING = "Check that this rank has as many cores as the others, and shares none of them."
_HOST = "Move that work to a background thread or process, do it less often, or share it out."
# kind of reason: (what the rank spends its extra time on, the fix)
_REASONS = {
    "more": ("on more work", f"{_SHARE_OUT} Share out whatever only one rank computes."),
    "slower": ("on the same work at a slower pace", _NODE),
    "either": (
        "on the same calls, with larger inputs or at a slower pace",
        f"{_SHARE_OUT} {_NODE}",
    ),
    "input": ("waiting for its batch", "Load in worker processes, from equally fast storage."),
    "gc": (
        "collecting garbage",
        "Call gc.disable(), and gc.collect() on all ranks in the same step, every 100 or so.",
    ),
    "compile": ("compiling", "Give all ranks the same few shapes, by padding."),
    "launch": ("on the host between small operators", _BINDING),
    "cpu": ("in operators on the CPU", _HOST),
    "python": ("outside any operator", _HOST),
    "unexplained": ("outside any operator", _HOST),
    "memory": ("copying", f"{_SHARE_OUT} Check that the rank runs on the cores next to its GPU."),
    "alloc": ("allocating memory", _SHARE_OUT),
    "sync": ("around calls that make the host wait", _HOST),
    "copy": ("around blocking copies", _HOST),
}
_LOOK_BEFORE = (
    "Record several steps in a row on all ranks. If the delay recurs, they show its cause; if not, "
    "it came from starting the job or the profiler."
)
_UNKNOWN = "Compare the ranks with `dltoolkit query cost_sites`."


@rule("straggler", "communication", causes=COMMUNICATION)
def straggler(run: MeasuredRun) -> Iterator[Finding]:
    """One rank arrives late at collectives, and the others wait for it.

    Why: a collective ends only when all have joined, so the job runs at the pace of its slowest
    rank. That rank spends the least time in collectives, and its steps are no longer than the
    others'.

    Fix: remove what the late rank does instead, or share it out. If it is always the same rank
    and it does the same work more slowly, suspect its node, or the cores that it is bound to. If
    the late rank changes, suspect uneven samples, or garbage collection at different times.

    Saving: what a step gains if no rank has more to do than the median one. Without replay, how
    much longer the median rank waits than each step's slowest, which is an upper bound. None
    is claimed for a rank that merely starts late, since the cause of that was not recorded.

    When it is wrong: a rank whose trace is missing may be later still. Work that is shared out
    rather than removed gains less. The stages of a pipeline wait for each other by design. Without
    a device, a rank is named only if scheduling cannot explain its delay, so one that runs the
    same operators under 1.6 times as slowly is missed. Devices of one process are not compared:
    see the query `rank_arrivals`.
    """
    late = lateness(run)
    if not late:
        return
    row, reason = late.evidence, late.reason
    if late.rank is None:
        title = "The ranks take turns at being late"
        detail = "The slowest rank changes from step to step."
    else:
        title = f"The other ranks wait for {late.who}"
        detail = f"Rank {late.rank} arrives last"
        if row["steps"] > 1:
            detail += f" in {row['steps_late']} of {count(row['steps'], 'step')}"
        detail += "."
    fix = _UNKNOWN
    starts_late = reason is not None and reason.kind == START
    if reason and starts_late:
        fix = _LOOK_BEFORE
        detail += (
            f" It starts {duration(reason.extra_ns)} after the first rank, so what holds it up "
            "comes before the recorded steps or between them. No saving is claimed, as it may "
            "happen only once."
        )
    elif reason and reason.kind in _REASONS:
        doing, fix = _REASONS[reason.kind]
        fix = fix.replace(_NODE, _BINDING) if run.basis == "host" else fix
        detail += f" It spends {duration(reason.extra_ns)} {run.a_step} more than the others"
        detail += f" {doing}, above all in {reason.name}." if reason.name else f" {doing}."
    else:
        detail += " No single cause in the trace explains why."
    if len(run.paces) < run.world_size:
        detail += " A rank whose trace is not here may be later still."
    finding = Finding(
        title=title,
        detail=detail,
        fix=fix,
        source=reason.source if reason else None,
        rank=late.rank,
        saving_ns=None if starts_late else row["saving_ns"],
        saving_kind=None if starts_late else "bound",
        evidence=row,
        query=late.query,
    )
    yield finding if starts_late else with_remedy(finding, EvenRanks())
