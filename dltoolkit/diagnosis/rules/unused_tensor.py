import re
from collections.abc import Iterator
from dataclasses import replace

from dltoolkit.diagnosis.account import account
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import MissingEvidenceError, Remedied, rule
from dltoolkit.diagnosis.rules.shared import movement
from dltoolkit.diagnosis.rules.shared.memory import needs_allocations
from dltoolkit.models.operators import NUMBER_DTYPES

LIBRARY_SHARE = 0.10  # Less is not worth a search for an option.

_COVARIANCE = "gpytorch.exact_predictive_covar"
# A trace cannot tell the `.data` of such a tensor from one of Python's numbers.
_NUMBER, _DATA = re.compile(rf"({'|'.join(NUMBER_DTYPES)})\[\]"), re.compile(r"\.data\b")
_LIBRARY = r"^(?!torch\.)[a-z]\w*\.(?!<locals>)|^torch\.Module\."
_EXPORTS = r"""
SELECT count(*) FROM events WHERE kind = 'python'
    AND regexp_matches(name, 'serialization\.py\(\d+\): save$|__dlpack__|to_dlpack|_reduce_ex')"""


@rule("unused-tensor", "wasted tensor work")
def unused_tensor(run: MeasuredRun) -> Iterator[Finding]:
    """A tensor is computed and then freed without ever being read.

    Why: eager PyTorch runs every line, whether or not its result is needed. Typical are a
    diagnostic that is computed in each step and logged in few, and a branch left over from an
    experiment.

    Fix: move the line under the condition that uses its result, or else remove it. If the model
    needs the rest of the line, remove only that part. No saving is claimed if a library has it,
    unless its option for that is known, as GPyTorch's for the covariance is.

    Saving: the time of that operator and of those that only it needed. Operators that autograd
    goes back through count as needed. In a program with no optimizer and no state that passes from
    step to step, so do the last result of a step and whatever outlives the step. An input that is
    only scaled or shifted in place is no state. A program with no optimizer that discards over 95%
    of its work is taken for a benchmark.

    When it is wrong: C extensions read a tensor without any operator. So do `torch.save` and
    DLPack, which `dltoolkit record` marks; another trace shows them only if it has stacks.
    A use in other steps than the recorded ones is not seen. Runs with compiled code are not judged.
    """
    movement.needs_graph(run)
    rows, parts = (movement.sites(run, kind) for kind in ("unused", "unused part"))
    if (lines := account(run)) and any(_DATA.search(lines.code(at[-1])) for at in lines.chains):
        rows, parts = (
            [r for r in each if not _NUMBER.match(r["subject"])] for each in (rows, parts)
        )
    if rows or parts:
        if not run.recordings and run.catalog.scalar(_EXPORTS):
            raise MissingEvidenceError(
                "the trace does not say which tensors are saved or handed over", run.how_to_record()
            )
        yield from movement.report(run, rows, _describe, edits={"unused": "only-when-used"})
        for finding in movement.report(run, parts, _describe_part):
            yield from filter(None, [_unless_in_library(run, finding)])
    elif movement.has_graph(run) and not run.catalog.scalar(
        "SELECT count(*) FROM tensors WHERE born_ns IS NOT NULL OR freed_ns IS NOT NULL"
    ):
        needs_allocations(run)
        raise MissingEvidenceError(
            "no memory events show when tensors are freed", "Record with profile_memory=True."
        )


def _unless_in_library(run: MeasuredRun, finding: Finding) -> Finding | None:
    """Its user cannot take it out of a library, so nothing is promised."""
    lines, source = account(run), finding.source
    at = source and (source.file, source.line)
    if not (lines and any(chain[-1][:2] == at for chain, _ in lines.calls(_LIBRARY))):
        return finding
    plain = finding.plain() if isinstance(finding, Remedied) else finding
    if lines.sampled_share(lambda s: s.inside == _COVARIANCE and s.lines and s.lines[-1][:2] == at):
        fix = (
            "GPyTorch computes the covariance with every prediction. If you need only the mean, "
            "predict under `with gpytorch.settings.skip_posterior_variances():`."
        )
        return replace(plain, fix=fix, saving_kind="bound")
    if (finding.saving_ns or 0) < LIBRARY_SHARE * lines.profiled_ns:
        return None
    fix = (
        "A library that this line calls may compute it for nothing. Look for an option that leaves "
        "it out, or try torch.compile on that module, which drops unused results."
    )
    return replace(plain, fix=fix, saving_ns=None, saving_kind=None)


def _describe_part(found: movement.Found) -> tuple[str, str, str]:
    fix = "The model needs this line's other results. Take out only what computes this one."
    return *_describe(found)[:2], fix


def _describe(found: movement.Found) -> tuple[str, str, str]:
    unless = "" if found.run.recordings else " Keep it if the result is saved, or leaves by DLPack."
    return (
        "A tensor is computed and never used",
        f"Nothing reads this {found.main['subject']} before it is freed. To compute it "
        f"({movement.operator_names(found.main)}), {found.cost}.",
        f"Run the line only in the steps that use its result. If none does, remove it.{unless}",
    )
