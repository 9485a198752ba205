"""What a batch did."""

from dataclasses import dataclass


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
class BatchOutcome:
    added: int  # Runs that are new, or whose files changed.
    unchanged: int
    passed_over: int  # Files that are no traces, or are copies.
    failures: list[Failure]  # Of this archive, from earlier batches too.
    warnings: list[str]
    elapsed_ns: int
    planned: list[Group] | None = None  # By a dry run.
