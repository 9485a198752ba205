"""The result of `collocate`, and its forms."""

from dataclasses import dataclass

from dltoolkit.batch.sharing.planning import SharingPlan
from dltoolkit.common.result import Result
from dltoolkit.common.terminal import MAX_WIDTH, wrap
from dltoolkit.common.wording import listing, printable
from dltoolkit.db.database import Row
from dltoolkit.report.fleet import layout
from dltoolkit.report.page.table import Column, Table

SHOWN_JOBS, SHOWN_GROUPS = 40, 10

_COLUMNS = (
    Column("job", "Job"),
    Column("model", "GPU"),
    Column("busy_share", "Busy", "share"),
    Column("sm_share", "SMs", "share"),
    Column("bound", "Bound"),
    Column("peak_bytes", "Peak", "bytes"),
    Column("mig_profile", "MIG"),
    Column("sharing", "Can share"),
)


@dataclass(frozen=True)
class Collocation(SharingPlan, Result):
    """Which jobs can share a GPU, and how. Printing it gives the terminal's form.

    The manual's page on fleets lists the keys of `jobs` and `groups`.
    """

    def to_text(self, *, width: int = MAX_WIDTH) -> str:
        rows = [
            job | {"sharing": "yes" if job["candidate"] else f"no: {job['reason']}"}
            for job in sorted(self.jobs, key=lambda job: not job["candidate"])
        ]
        blocks = [wrap(self.verdict, width)]
        if rows:
            blocks.append(layout.as_text(Table("Jobs", _COLUMNS, rows, limit=SHOWN_JOBS), width))
        blocks += [_group_text(group, width) for group in self.groups[:SHOWN_GROUPS]]
        notes = []
        if self.groups:
            notes.append("Gains are upper bounds: a job traced alone shows no interference.")
        if any(job["peak_bytes"] is None for job in self.jobs):
            notes.append("To know a PyTorch job's memory, record it with profile_memory=True.")
        if rows[SHOWN_JOBS:] or self.groups[SHOWN_GROUPS:]:
            notes.append("For all the jobs and groups, use --format json.")
        return "\n\n".join(filter(None, [*blocks, "\n".join(notes)]))


def _group_text(group: Row, width: int) -> str:
    names = group["jobs"]
    who = listing(names) if names[1:] else f"{group['max_throughput_gain']} jobs like {names[0]}"
    heading = (
        f"{group['method']} on one {group['model']}: {who}. "
        f"Up to {group['max_throughput_gain']}× the throughput of a GPU."
    )
    lines = [f"  on the node: {line}" for line in group["node_settings"]]
    settings = group["job_settings"]
    if len(set(settings.values())) == 1:
        settings = {"each job": settings[names[0]]}
    lines += [f"  in {name}: {line}" for name, line in settings.items()]
    return "\n".join([wrap(heading, width), *map(printable, lines)])
