"""What a rule is."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

from dltoolkit.analyses.replay.changes import Change
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun

MIN_SHARE = 0.05  # Of the step. A smaller saving is within the noise between runs.

Judge = Callable[[MeasuredRun], Iterator[Finding]]


@dataclass(frozen=True)
class Rule:
    id: str
    topic: str  # In plain words, for a reader who is told what was not checked. Rules share these.
    help: str
    judge: Judge
    causes: tuple[str, ...]  # Of `step_budget`: where on a timeline the rule's findings are.

    @property
    def summary(self) -> str:
        return self.help.partition("\n")[0]


def rule(rule_id: str, topic: str, causes: tuple[str, ...] = ()) -> Callable[[Judge], Rule]:
    """Makes a rule of a function. Its docstring is the rule's help page."""
    return lambda judge: Rule(rule_id, topic, inspect.getdoc(judge) or "", judge, causes)


@dataclass(frozen=True, kw_only=True)
class Remedied(Finding):
    """A finding whose saving is still to be replayed."""

    remedy: tuple[Change, ...]
    min_share: float

    def plain(self) -> Finding:
        return Finding(**{field.name: getattr(self, field.name) for field in fields(Finding)})


def with_remedy(finding: Finding, *remedy: Change, min_share: float = MIN_SHARE) -> Finding:
    """The finding, with what its fix changes.

    Its saving becomes the replayed gain, and it goes if that is under `min_share` of the step.
    Where replay is withheld, it stays as it is.
    """
    return Remedied(**vars(finding), remedy=remedy, min_share=min_share)


class MissingEvidenceError(Exception):
    """Raised by a rule that cannot tell. The report then lists it as not checked."""

    def __init__(self, reason: str, how_to_record: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.how_to_record = how_to_record


def needs_device(run: MeasuredRun) -> bool:
    """Whether the run used a device. Raises if it did and the device's records are missing."""
    if run.basis == "missing":
        raise MissingEvidenceError(
            "the GPU's records are missing",
            "Record with ProfilerActivity.CUDA, on a node where CUPTI or ROCtracer can be loaded.",
        )
    return run.basis == "device"
