"""The step that `dltoolkit record` timed without the profiler, and whether to believe it."""

from collections.abc import Iterator

from dltoolkit.common.wording import duration
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.recording.settings import UNPROFILED_STEPS

MOST_RATIO = 1.25  # Between the two steps, beyond what the profiler can cost.

_EVENTS = """
SELECT max(events / steps) FROM rank_pace JOIN (
    SELECT rank_id, count(*) AS events FROM events e JOIN (
        SELECT rank_id, trace_id, min(start_ns) AS from_ns, max(start_ns + dur_ns) AS to_ns
        FROM windows WHERE role = 'steady' GROUP BY ALL) USING (trace_id)
    WHERE e.start_ns BETWEEN from_ns AND to_ns GROUP BY rank_id) USING (rank_id)"""


def step_ns(run: MeasuredRun) -> int | None:
    return None if any(doubts(run)) else _timed_ns(run)


def doubts(run: MeasuredRun) -> Iterator[str]:
    """A warning, if the profiler cannot be why those few steps differ from the recorded ones."""
    if not (timed_ns := _timed_ns(run)) or not run.paces:
        return
    median_ns = max(pace["median_ns"] for pace in run.paces.values())
    mean_ns = max(pace["mean_ns"] for pace in run.paces.values())
    is_slower = timed_ns > MOST_RATIO * max(median_ns, mean_ns)
    gap_ns = min(median_ns, mean_ns) - MOST_RATIO * timed_ns
    if is_slower or (gap_ns > 0 and gap_ns > _most_overhead_ns(run)):
        yield (
            f"The {UNPROFILED_STEPS} steps that were timed without the profiler took "
            f"{duration(timed_ns)} each, against {duration(median_ns)} for the recorded ones. The "
            "profiler cannot explain that, so the pace changed and either may be untypical. "
            "Record again with a larger --warmup and more --steps, on cores of your own."
        )


def _timed_ns(run: MeasuredRun) -> int | None:
    times = (recording.get("unprofiled_step_ns") for recording in run.recordings)
    return max((ns for ns in times if isinstance(ns, int)), default=None)


def _most_overhead_ns(run: MeasuredRun) -> float:
    from dltoolkit.analyses.replay.overhead import MOST_EVENT_NS

    return float((run.catalog.scalar(_EVENTS) or 0) * MOST_EVENT_NS)
