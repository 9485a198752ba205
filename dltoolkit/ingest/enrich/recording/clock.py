"""From a job's clock to its pace, and to the parts of its wall time."""

import itertools
import statistics
from pathlib import Path
from typing import Any

import msgspec

from dltoolkit.common.errors import TraceError
from dltoolkit.ingest.enrich.recording.files import read_beside
from dltoolkit.store.clock import ClockFile, Steps, Stretch, Workers, joined
from dltoolkit.store.notes import Notes, Scan

LEAST_STEPS = 5  # That the pace is taken from, if there are as many.
STALL_RATIO = 2
SPREAD_SHARE = 0.4  # Stalls that lie further apart than this part of the steps are no accident.
MAX_SAMPLES = 64
MAX_POINTS = 120


def facts(notes: Notes, path: Path) -> tuple[dict[str, Any], list[str]]:
    """The keys that the clock and the loaders' workers add to a trace's metadata, and warnings."""
    if not notes.clock:
        return {}, []
    infix = "" if notes.rank is None else f".rank{notes.rank}"
    folder = path.parent / "detail"
    try:
        clock = read_beside(folder / f"clock{infix}.json", ClockFile)
        if clock.token != notes.clock:
            raise TraceError(f"{folder}/clock{infix}.json: it is from another run.")
    except TraceError as error:
        return {}, [f"Left out {error} Without it the job's pace and parts are unknown."]
    found, warnings, workers = _of_clock(clock), [], []
    for file in sorted(folder.glob(f"loader{infix}.????????.json*")):
        try:
            workers.append(read_beside(file, Workers))
        except TraceError as error:
            warnings.append(f"Left out {error}")
    for texts in (clock.lines, *(each.texts for each in workers)):
        for name, lines in texts.items():
            notes.lines.setdefault(name, {}).update(lines)
    found["loaders"] = clock.loaders
    found["workers"] = [msgspec.structs.replace(each, texts={}) for each in workers]
    return found, warnings


def count_as_steps(job: dict[str, Any], scan: Scan) -> None:
    """The job is one compiled loop, for which the clock only saw the program wait."""
    waits = [stretch for stretch in job["stretches"] if stretch.part == "other"]
    if not (waits and scan.ns):
        return
    longest = max(waits, key=lambda stretch: (stretch.line == scan.called_at, stretch.ns))
    steps = Stretch("steps", longest.line, min(scan.ns, longest.ns))
    longest.ns -= steps.ns
    longest.part = "start-up"  # What is left of that line compiles the loop.
    job["stretches"].append(steps)
    job["steps"] = scan.turns


def steady(series: list[Steps]) -> list[Steps]:
    """The steps that show the job's pace: the later half, when queues and caches have settled.

    Stalls that come back, such as a loader's bursts, are part of it, and are counted in whole
    rounds. A lone one is left out.
    """
    left = max((total := sum(steps.count for steps in series)) // 2, min(LEAST_STEPS, total))
    later: list[Steps] = []
    for steps in reversed(series):
        if left > 0:
            later.insert(0, steps)
            left -= steps.count
    ordered = sorted(later, key=_each_ns)
    counts = list(itertools.accumulate(steps.count for steps in ordered))
    median_ns = next(
        _each_ns(s) for s, n in zip(ordered, counts, strict=True) if 2 * n >= counts[-1]
    )
    stalls = [n for n, steps in enumerate(later) if _each_ns(steps) > STALL_RATIO * median_ns]
    rounds = [joined(later[a:b]) for a, b in itertools.pairwise(stalls)]
    if sum(steps.count for steps in rounds) >= SPREAD_SHARE * counts[-1]:
        return rounds
    return [steps for n, steps in enumerate(later) if n not in stalls]


def _of_clock(clock: ClockFile) -> dict[str, Any]:
    series = [steps for steps in clock.series if steps.count and steps.ns]
    found: dict[str, Any] = {}
    early_ns = None
    if series:
        kept = steady(series)
        step_ns = _each_ns(joined(kept))
        early_ns = round(statistics.median(map(_each_ns, series[:LEAST_STEPS])))
        samples = [_each_ns(steps) for steps in _thinned(kept, MAX_SAMPLES)]
        found["pace"] = {"step_ns": step_ns, "samples_ns": samples}
    if clock.is_whole:
        found["job"] = _job(clock, series, early_ns)
    return found


def _job(clock: ClockFile, series: list[Steps], early_ns: int | None) -> dict[str, Any]:
    """What the first steps took longer is start-up, and what the profiled ones did, ours."""
    usual_ns = max(early_ns or _each_ns(clock.profiled), 0) or None
    warm_ns, profiled_ns = (
        min(steps.ns, steps.count * usual_ns) if usual_ns else steps.ns
        for steps in (clock.warm_up, clock.profiled)
    )
    steps_ns = warm_ns + profiled_ns + sum(steps.ns for steps in series) + clock.tail.ns
    stretches = [
        Stretch("steps", clock.loop, steps_ns),
        Stretch("start-up", clock.loop, clock.warm_up.ns - warm_ns),
        *clock.stretches,
    ]
    # The rest is the recorder's own work, and the little that rounding and sampling leave.
    recording_ns = clock.wall_ns - sum(stretch.ns for stretch in stretches)
    if recording_ns < 0:
        largest = max(stretches, key=lambda stretch: stretch.ns)
        largest.ns, recording_ns = max(largest.ns + recording_ns, 0), 0
    count = sum(steps.count for steps in (clock.warm_up, clock.profiled, *series))
    return {
        "wall_ns": sum(stretch.ns for stretch in stretches) + recording_ns,
        "has_ended": clock.has_ended,
        "steps": count + clock.tail.count,
        "recording_ns": recording_ns,
        "compiling_ns": clock.compiling_ns,
        "compiled_at": clock.compiled_at,
        "stretches": [stretch for stretch in stretches if stretch.ns],
        "series": [(s.first, s.count, _each_ns(s)) for s in _thinned(series, MAX_POINTS)],
    }


def _thinned(series: list[Steps], most: int) -> list[Steps]:
    each = -(-len(series) // most) or 1
    return [joined(series[n : n + each]) for n in range(0, len(series), each)]


def _each_ns(steps: Steps) -> int:
    return steps.ns // max(steps.count, 1)
