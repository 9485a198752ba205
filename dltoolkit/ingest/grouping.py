"""Decide whether the files of a folder are one job: its ranks and its profiling cycles."""

from pathlib import Path

from dltoolkit.ingest.trace import Identity

CLOCK_SLACK_NS = 600 * 10**9  # Ranks record the same steps, on hosts whose clocks may disagree.
LONGEST_JOB_NS = 14 * 24 * 3600 * 10**9


def group(traces: list[Identity]) -> list[list[Identity]]:
    """The jobs among these traces."""
    groups: list[list[Identity]] = []
    for trace in sorted(traces, key=lambda trace: trace.start_ns):
        job = [trace]
        for other in [g for g in groups if any(_same_job(trace, member) for member in g)]:
            processes = {(t.rank, t.pid) for t in job + other if t.rank is not None}
            if len(processes) == len({rank for rank, _ in processes}):  # One for each rank.
                groups.remove(other)
                job = other + job
        groups.append(job)
    return groups


def is_copy(a: Identity, b: Identity) -> bool:
    """Whether both are the same recording, as a file and its gzipped copy are."""
    return (a.rank, a.pid, a.start_ns, a.end_ns) == (b.rank, b.pid, b.start_ns, b.end_ns)


def _in_one_profile(a: Path, b: Path) -> bool:
    """XLA writes plugins/profile/<time>/<host>.xplane.pb, and states no rank.

    `dltoolkit record` keeps one job in a folder, and names the files by rank.
    """
    folder = a.absolute().parent
    recorded = a.match("timed.rank*") and b.match("timed.rank*")
    return folder == b.absolute().parent and (recorded or folder.parent.name == "profile")


def _same_job(a: Identity, b: Identity) -> bool:
    apart_ns = max(a.start_ns, b.start_ns) - min(a.end_ns, b.end_ns)
    if (a.world_size, a.file.format) != (b.world_size, b.file.format):
        return False
    if a.file.format == "xplane" and _in_one_profile(a.file.path, b.file.path):
        return True
    if a.rank != b.rank:
        return None not in (a.rank, b.rank) and apart_ns < CLOCK_SLACK_NS
    if a.pid == b.pid:
        return apart_ns < LONGEST_JOB_NS
    return a.rank is None and apart_ns < 0  # Old profilers state no rank.
