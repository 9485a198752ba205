"""What a batch returns."""

from dataclasses import dataclass

from dltoolkit.common.wording import count, duration, printable

MAX_LISTED = 10


@dataclass(frozen=True)
class Failure:
    """An input that gave no run: a row of the table `failures`."""

    path: str
    kind: str
    cause: str
    job_id: str | None


@dataclass(frozen=True)
class Group:
    """The files of one run."""

    name: str
    job_id: str | None
    paths: list[str]
    side_files: list[str]


@dataclass(frozen=True)
class BatchResult:
    """What `batch_into` did. Printing it gives the command's summary."""

    added: int  # Runs that are new, or whose files changed.
    unchanged: int
    passed_over: int  # Files that are no traces, or are copies.
    failures: list[Failure]  # Of this archive, from earlier batches too.
    warnings: list[str]
    elapsed_ns: int
    planned: list[Group] | None = None  # By a dry run.

    def __str__(self) -> str:
        lines = []
        for group in self.planned or ():
            job = f" (job {group.job_id})" if group.job_id else ""
            lines += [f"{group.name}{job}: {count(len(group.paths), 'trace')}"]
            lines += [f"  {path}" for path in group.paths]
            lines += [f"  with {path}" for path in group.side_files]
        if self.planned is None:
            done = f"{count(self.added, 'run')} added, {self.unchanged:,} unchanged"
        else:
            done = f"{count(len(self.planned), 'run')} found"
        lines.append(
            f"{done}, {count(len(self.failures), 'input')} failed, "
            f"{count(self.passed_over, 'other file')} passed over, in {duration(self.elapsed_ns)}."
        )
        listed = self.failures[: MAX_LISTED if self.planned is None else None]
        lines += [f"  failed: {failure.path}: {failure.cause}" for failure in listed]
        if more := len(self.failures) - len(listed):
            lines.append(f"  and {more:,} more, in the table `failures`")
        return "\n".join(map(printable, lines))
