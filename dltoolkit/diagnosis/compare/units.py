"""Put two runs on one unit of work, or say why that cannot be done.

A step that was inferred may be a layer in one run and a whole pass in the other. Work that both
runs have tells: compiling or capturing a model changes its operators, but keeps its products.
"""

from dataclasses import replace
from statistics import fmean

from dltoolkit.common.wording import count
from dltoolkit.db.database import Row
from dltoolkit.diagnosis.compare.measure import Measured, Tally

# Steps of these origins are turns of the user's loop, whatever happens in them.
CERTAIN = {
    "marker",
    "dispatch",
    "named",
    "scan",
    "optimizer",
    "loader",
    "backward",
    "module",
    "weights",
}
SAME_RATIO = 1.1
MIN_SHARED_SHARE = 0.2  # Of each run's time, in calls that the other has too.
ALL_SHARE = 0.9
SAME_CALL_RATIO = 1.5
UNFINISHED_SHARE = 0.5
_ADVICE = (
    "Record both with the same markers, or say what a step is with --step NAME or --step-count N."
)


class IncomparableError(Exception):
    """Its text is a few sentences that say why, and what to do."""


def on_one_unit(before: Measured, after: Measured) -> tuple[Measured, Measured, str | None]:
    """The runs with the same work in a step, and a sentence if one of them had to be recut."""
    _require_work(before, after)
    old, new = before.summary.step_origin, after.summary.step_origin
    if old == new and old in CERTAIN:
        return before, after, None
    ratio = _work_ratio(before, after)
    if not before.turns and not after.turns:
        if ratio and not _is_one(ratio) and _is_repeated(before, after, ratio):
            raise IncomparableError(
                f"Neither run has steps, and the second makes the same calls {ratio:,.2g} times as "
                f"often as the first. {_ADVICE}"
            )
        return before, after, None
    turns = max(before.turns, 1), max(after.turns, 1)
    if before.turns == after.turns or (ratio and _is_one(ratio * turns[0] / turns[1])):
        return before, after, None
    if ratio and _is_one(ratio) and (recut := _recut(before, after)):
        return recut
    if {old, new} <= CERTAIN:
        return before, after, None
    raise IncomparableError(
        f"The first run has {_steps(before)} and the second {_steps(after)}, and nothing shows "
        f"that a step is the same work in both. {_ADVICE}"
    )


def _steps(run: Measured) -> str:
    return count(run.turns, "step") if run.turns else "no steps"


def _require_work(before: Measured, after: Measured) -> None:
    for which, run, other in (("first", before, after), ("second", after, before)):
        if not run.works:
            fault = "has no work in it"
        elif run.turns <= 1 and _is_unfinished(run, other):
            fault = "stops partway through the work of the other"
        else:
            continue
        raise IncomparableError(
            f"The {which} run {fault}, as if it had crashed. Check that it ran to its end, and "
            "record it again."
        )


def _is_unfinished(run: Measured, other: Measured) -> bool:
    """It makes the calls that the other begins with, and then only a small part of one step's."""
    own = sum(run.calls.values()) / run.side.ranks
    whole = sum(other.calls.values()) / other.side.ranks / max(other.turns, 1)
    begins_alike = bool(run.opening) and run.opening == other.opening[: len(run.opening)]
    # A profiler that is not stopped writes neither the last step's marker nor its kernels.
    bare = bool(other.turns and other.kernels) and not (run.turns or run.kernels)
    return begins_alike and own <= (1 if bare else UNFINISHED_SHARE) * whole


def _tallies(before: Measured, after: Measured) -> tuple[Tally, Tally]:
    """The first in which the runs have enough in common; empty ones if there is none."""
    for kind, old in before.tallies.items():
        shared = old.keys() & (new := after.tallies[kind]).keys()
        if min(_share(old, shared), _share(new, shared)) >= MIN_SHARED_SHARE:
            return old, new
    return {}, {}


def _share(tally: Tally, names: set[str]) -> float:
    return sum(tally[name][1] for name in names) / max(sum(ns for _, ns in tally.values()), 1)


def _work_ratio(before: Measured, after: Measured) -> float | None:
    """How often the second run does what both do, against the first: the median by time."""
    old, new = _tallies(before, after)
    if not (shared := old.keys() & new.keys()):
        return None
    ratios = sorted((new[n][0] / old[n][0], min(old[n][1], new[n][1])) for n in shared)
    left = sum(ns for _, ns in ratios) / 2
    return next(ratio for ratio, ns in ratios if (left := left - ns) <= 0)


def _is_one(ratio: float, tolerance: float = SAME_RATIO) -> bool:
    return 1 / tolerance <= ratio <= tolerance


def _is_repeated(before: Measured, after: Measured, ratio: float) -> bool:
    """Whether nearly everything is done that much more often, and takes as long each time."""
    old, new = _tallies(before, after)
    scaled = {
        name
        for name in old.keys() & new.keys()
        if _is_one(new[name][0] / old[name][0] / ratio)
        and _is_one(max(new[name][1], 1) / max(old[name][1], 1) / ratio, SAME_CALL_RATIO)
    }
    return min(_share(old, scaled), _share(new, scaled)) >= ALL_SHARE


def _recut(before: Measured, after: Measured) -> tuple[Measured, Measured, str] | None:
    """Both did the same in all. The surer steps are kept, or else the longer."""

    def trust(run: Measured) -> tuple[bool, bool, int]:
        return run.turns > 1, run.summary.step_origin != "repetition", -run.turns

    kept, other = sorted((before, after), key=trust, reverse=True)
    turns = max(other.turns, 1)
    cold = any(finding.rule in ("warm-up", "recompile") for finding in other.summary.findings)
    if not kept.turns or (turns % kept.turns if turns > 1 else cold):
        return None
    recut = _scaled(other, turns / kept.turns)
    note = (
        f"The {'first' if other is before else 'second'} run has {_steps(other)}, but the same "
        f"work as the {_steps(kept)} of the other, so it was cut into as many."
    )
    return (recut, kept, note) if other is before else (kept, recut, note)


def _scaled(run: Measured, factor: float) -> Measured:
    """With a step that is so many of its own."""

    def rows(rows: list[Row]) -> list[Row]:
        return [row | {"ns": (row["ns"] or 0) * factor} for row in rows]

    def times(ns: float) -> int:
        return round(ns * factor)

    summary, side, each = run.summary, run.side, max(round(factor), 1)
    steps = side.steps_ns[len(side.steps_ns) % each :] or side.steps_ns
    lengths = {"step_ns": times(side.step_ns), "mean_step_ns": times(side.mean_step_ns)}
    summary = replace(
        summary,
        step_ns=lengths["step_ns"],
        mean_step_ns=lengths["mean_step_ns"],
        replay=None,
        breakdown=[replace(c, per_step_ns=times(c.per_step_ns)) for c in summary.breakdown],
        findings=[
            replace(f, saving_ns=f.saving_ns and times(f.saving_ns)) for f in summary.findings
        ],
    )
    steps_ns = [times(fmean(steps[at : at + each])) for at in range(0, len(steps), each)]
    side = replace(
        side,
        steps_ns=steps_ns,
        step_ns=summary.step_ns,
        mean_step_ns=summary.mean_step_ns,
        pace_ns=summary.mean_step_ns,
        samples_ns=steps_ns,
        between_ns=times(side.between_ns),
    )
    return replace(
        run, summary=summary, side=side, pace=None, work=rows(run.work), sites=rows(run.sites)
    )
