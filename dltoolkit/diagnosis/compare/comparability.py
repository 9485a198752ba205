"""Whether two runs can be compared."""

from collections.abc import Iterator
from collections.abc import Set as AbstractSet

from dltoolkit.common.wording import percent
from dltoolkit.diagnosis.compare.measure import Measured

SHARED_CODE = 0.4
SHARED_CALLS = 0.5
GROWN_RATIO = 1.5
SEVERAL_STEPS = 3
_COMMON_NAMES = {None, "<module>", "main", "forward", "__init__", "step", "train", "<lambda>"}


def doubts(before: Measured, after: Measured) -> Iterator[str]:
    """Warnings about the pair."""
    if why := unrelated(before, after):
        yield f"These may be runs of unrelated programs: {why}. The differences then mean little."
    if not before.turns and not after.turns:
        yield "Neither run has steps, so the whole recordings must cover the same work."
    if before.side.ranks != after.side.ranks:
        yield (
            f"The runs have {before.side.ranks} and {after.side.ranks} ranks, so a step may not "
            "be the same amount of work."
        )
    if growth := grown(before, after):
        yield (
            f"The computing takes {growth:,.1f} times as long. If you enlarged the batch, as was "
            "advised, compare the time for one sample instead."
        )
    if before.summary.recorded != after.summary.recorded:
        yield "Only one run was made by `dltoolkit record`, so the profiler's overhead may differ."


def shortfall(before: Measured, after: Measured, is_recut: bool) -> str | None:
    """What the second run lacks, so that its slow part may be just what is missing."""
    if after.cut_off:
        return "a trace of the second run is cut off"
    if after.side.ranks < min(before.side.ranks, after.world_size):
        return f"the second run has only {after.side.ranks} of its {after.world_size} ranks"
    steps = len(before.side.steps_ns)
    if len(after.side.steps_ns) == 1 and steps >= SEVERAL_STEPS and not is_recut:
        return f"the second run has one steady step, where the first has {steps}"
    return None


def same_work(before: Measured, after: Measured) -> bool:
    """Whether the difference of the two steps can be taken for a gain."""
    return not unrelated(before, after) and not grown(before, after)


def grown(before: Measured, after: Measured) -> float | None:
    """How much more one device computes, if that is much and the report asked for more."""
    advised = any("enlarge the batch" in f.fix.lower() for f in before.summary.findings)
    old, new = (
        sum(cost.per_step_ns for cost in run.summary.breakdown if cost.cause == "compute")
        for run in (before, after)
    )
    same = before.side.device == after.side.device and before.summary.basis == after.summary.basis
    return new / old if advised and same and new >= GROWN_RATIO * old > 0 else None


def unrelated(before: Measured, after: Measured) -> str | None:
    """Why the runs seem to be of different programs. A fix may change either code or operators."""
    if {"pytorch", "xla"} <= before.producers ^ after.producers:
        return "one ran in PyTorch and the other in XLA"
    texts = [{site["code"] for site in run.sites} - {None} for run in (before, after)]
    if all(texts):
        shared = _overlap(*texts)
        if shared >= SHARED_CODE:
            return None
        if not shared or _calls(before, after) < SHARED_CALLS:
            return f"they have {percent(shared)} of their lines in common"
    names = [
        {site["source_function"] for site in run.sites} - _COMMON_NAMES for run in (before, after)
    ]
    if all(names) and _overlap(*names) > 0.5:
        return None
    if (shared := _calls(before, after)) >= SHARED_CALLS:
        return None
    return f"they have {percent(shared)} of their calls in common"


def _overlap(one: AbstractSet[object], other: AbstractSet[object]) -> float:
    return len(one & other) / max(min(len(one), len(other)), 1)


def _calls(before: Measured, after: Measured) -> float:
    """How much of the work is the same, from 0 to 1; 1 if there is nothing to tell by.

    Another GPU changes the kernels, and a captured graph hides the operators, so either counts.
    """
    likeness = []
    if before.kernels and after.kernels:
        likeness.append(_mix(before.kernels, after.kernels))
    names = [{name for name in run.calls if name.startswith("aten::")} for run in (before, after)]
    if before.compiled != after.compiled and all(names):
        # Compiling replaces most operators, but brings in few that the eager run lacks.
        likeness.append(_overlap(*names))
    if before.compiled != after.compiled:
        # It may also choose other kernels for the products, and a graph then hides their calls.
        eager, compiled = sorted((before, after), key=lambda run: run.compiled)
        kinds, kept = eager.tallies["classes"].keys(), compiled.tallies["classes"].keys()
        likeness.append(float(bool(kinds) and kept <= kinds))
    if before.calls and after.calls:
        likeness.append(_mix(before.calls, after.calls))
    return max(likeness, default=1.0)


def _mix(one: dict[str, int], other: dict[str, int]) -> float:
    old, new = (max(sum(side.values()), 1) for side in (one, other))
    return sum(min(value / old, other.get(name, 0) / new) for name, value in one.items())
