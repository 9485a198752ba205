"""What `batch_into` returns, and its text."""

from dataclasses import dataclass

from dltoolkit.batch.result import BatchOutcome
from dltoolkit.common.wording import count, duration, printable

MAX_LISTED = 10


@dataclass(frozen=True)
class BatchResult(BatchOutcome):
    """What `batch_into` did. Printing it gives the command's summary."""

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
