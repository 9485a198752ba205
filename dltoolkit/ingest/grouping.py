"""Decide whether the files of a folder are one job: its ranks and its profiling cycles."""

from collections import defaultdict
from pathlib import Path

from dltoolkit.ingest import snapshot
from dltoolkit.ingest.trace import Identity

CLOCK_SLACK_NS = 600 * 10**9  # Ranks record the same steps, on hosts whose clocks may disagree.
LONGEST_JOB_NS = 14 * 24 * 3600 * 10**9


def group(traces: list[Identity]) -> list[list[Identity]]:
    """The jobs among these traces."""
    groups: dict[int, list[Identity]] = {}
    # A folder may hold thousands of jobs, so a trace is compared only with those that could be its
    # own: the recent ones, and those of its process. Numbers of merged groups are passed over.
    ends: dict[int, int] = {}
    of_process: defaultdict[object, set[int]] = defaultdict(set)
    for number, trace in enumerate(sorted(traces, key=lambda trace: trace.start_ns)):
        ends = {n: end for n, end in ends.items() if end + CLOCK_SLACK_NS > trace.start_ns}
        job = [trace]
        for near in sorted((ends.keys() | of_process[_process(trace)]) & groups.keys()):
            if any(_same_job(trace, member) for member in groups[near]):
                processes = {pair for member in job + groups[near] for pair in _ranked(member)}
                if len(processes) == len({rank for rank, _ in processes}):  # One for each rank.
                    job = groups.pop(near) + job
                    ends.pop(near, None)
        groups[number], ends[number] = job, max(member.end_ns for member in job)
        for member in job:
            of_process[_process(member)].add(number)
    return list(groups.values())


def recording(trace: Identity) -> tuple[int | None, ...]:
    """The same for two files of one recording, such as a file and its gzipped copy."""
    is_timeless = trace.file.format == snapshot.FORMAT and trace.start_ns == 0
    own = hash(trace.file.fingerprint) if is_timeless else None
    return trace.rank, trace.pid, trace.start_ns, trace.end_ns, own


def _ranked(trace: Identity) -> list[tuple[int, object]]:
    """Its ranks, each with what tells its process from another job's."""
    if trace.ranks:
        return [(rank, trace.trace_id) for rank in trace.ranks]
    return [] if trace.rank is None else [(trace.rank, trace.pid)]


def _process(trace: Identity) -> object:
    """Traces that differ in this are one job only if they are close in time."""
    if trace.file.format == "rocprof" and trace.file.path.name.startswith("rank"):
        return trace.file.path.absolute().parent
    return trace.file.format if trace.file.format == "xplane" else trace.pid


def _in_one_profile(a: Path, b: Path) -> bool:
    """XLA writes plugins/profile/<time>/<host>.xplane.pb, and states no rank.

    `dltoolkit record` keeps one job in a folder, and names the files by rank.
    """
    folder = a.absolute().parent
    recorded = a.match("timed.rank*") and b.match("timed.rank*")
    return folder == b.absolute().parent and (recorded or folder.parent.name == "profile")


def _watched_together(a: Identity, b: Identity, apart_ns: int) -> bool:
    """A system profiler writes one file for a process, and containers reuse pids.

    rocprofv3 counts time from the node's boot, so only their names can join several nodes' files.
    """
    if a.ranks and b.ranks:
        named = isinstance(_process(a), Path) and _process(a) == _process(b)
        return named or apart_ns < CLOCK_SLACK_NS
    has_clock = a.file.format == "rocprof" or a.start_ns > LONGEST_JOB_NS
    return not (a.ranks or b.ranks) and a.world_size != 1 and has_clock and apart_ns < 0


def _same_job(a: Identity, b: Identity) -> bool:
    apart_ns = max(a.start_ns, b.start_ns) - min(a.end_ns, b.end_ns)
    if (a.world_size, a.file.format) != (b.world_size, b.file.format):
        return False
    if a.file.format in ("nsight", "rocprof"):
        return _watched_together(a, b, apart_ns)
    if a.file.format == "xplane" and _in_one_profile(a.file.path, b.file.path):
        return True
    if a.file.format == snapshot.FORMAT and a.rank == b.rank:
        return False  # Their histories may overlap, and nothing says that they are of one process.
    if a.rank != b.rank:
        return None not in (a.rank, b.rank) and apart_ns < CLOCK_SLACK_NS
    if a.pid == b.pid:
        return apart_ns < LONGEST_JOB_NS
    return a.rank is None and apart_ns < 0  # Old profilers state no rank.
