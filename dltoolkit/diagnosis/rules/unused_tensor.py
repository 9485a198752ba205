from collections.abc import Iterator

from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import MissingEvidenceError, rule
from dltoolkit.diagnosis.rules.shared import movement
from dltoolkit.diagnosis.rules.shared.memory import needs_allocations


@rule("unused-tensor", "wasted tensor work")
def unused_tensor(run: MeasuredRun) -> Iterator[Finding]:
    """A tensor is computed and then freed without ever being read.

    Why: eager PyTorch runs every line, whether or not its result is needed. Typical are a
    diagnostic that is computed in each step and logged in few, and a branch left over from an
    experiment.

    Fix: remove the line, or move it under the condition that uses its result.

    Saving: the time of that operator and of those that only it needed. Operators that autograd
    goes back through count as needed. In a program with no optimizer and no state that passes from
    step to step, so do the last result of a step and whatever outlives the step. An input that is
    only scaled or shifted in place is no state. A program with no optimizer that discards over 95%
    of its work is taken for a benchmark.

    When it is wrong: `torch.save`, DLPack and C extensions read a tensor without any operator.
    A use in other steps than the recorded ones is not seen. Runs with compiled code are not judged.
    """
    movement.needs_graph(run)
    if rows := movement.sites(run, "unused"):
        yield from movement.report(run, rows, _describe)
    elif movement.has_graph(run) and not run.catalog.scalar(
        "SELECT count(*) FROM tensors WHERE born_ns IS NOT NULL OR freed_ns IS NOT NULL"
    ):
        needs_allocations(run)
        raise MissingEvidenceError(
            "no memory events show when tensors are freed", "Record with profile_memory=True."
        )


def _describe(found: movement.Found) -> tuple[str, str, str]:
    return (
        "A tensor is computed and never used",
        f"Nothing reads this {found.main['subject']} before it is freed. To compute it "
        f"({movement.operator_names(found.main)}), {found.cost}.",
        "Remove the line, or run it only in the steps that use its result.",
    )
