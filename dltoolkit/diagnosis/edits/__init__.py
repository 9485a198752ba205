"""Make a finding's fix in the program's text. A rule names the edit, and this package writes it."""

import difflib
import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import cast

from dltoolkit.common import secrets
from dltoolkit.diagnosis.edits.base import Candidate, DeclinedError, HazardError
from dltoolkit.diagnosis.edits.recorded import RecordedFiles
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun

__all__ = ["Candidate", "DeclinedError", "candidates", "with_diffs"]

# Each takes a `Site` and what its rule has given, and yields candidates.
KINDS = {
    "drop-casts": "algebra.drop_casts",
    "hoist-cast": "algebra.hoist_cast",
    "rewrite": "algebra.rewrite",
    "as-array": "compiling.as_array",
    "compile-function": "compiling.compile_function",
    "compile-model": "compiling.compile_model",
    "dynamic-shapes": "compiling.dynamic_shapes",
    "jit": "compiling.jit",
    "jit-call": "compiling.jit_call",
    "not-static": "compiling.not_static",
    "where": "compiling.where",
    "backward-inputs": "gradients.backward_inputs",
    "no-grad": "gradients.no_grad",
    "no-sync": "gradients.no_sync",
    "scan": "loops.scan",
    "vectorize": "loops.vectorize",
    "autocast": "precision.autocast",
    "tf32": "precision.tf32",
    "compute-once": "repeats.compute_once",
    "hoist": "repeats.hoist",
    "one-iterator": "repeats.one_iterator",
    "only-when-used": "unused.only_when_used",
    "freeze": "settings.freeze",
    "loader": "loaders.loader",
    "optimizer": "settings.optimizer",
    "remove-call": "settings.remove_call",
    "sparse-embedding": "settings.sparse_embedding",
    "switch-off": "settings.switch_off",
    "upload": "loaders.upload",
    "use-cache": "settings.use_cache",
}


def candidates(finding: Finding, files: Mapping[str, str]) -> list[Candidate]:
    """The ways to make the fix, the likeliest first. Raises `DeclinedError` if there is none.

    `files` has the text of the user's files as they were recorded, by the recording's paths. Line
    endings are kept as they are given.
    """
    tried = list(_attempts(finding, files))
    if found := [each for each in tried if isinstance(each, Candidate)]:
        return found
    raise DeclinedError(str(tried[0]) if tried else "There is no edit for this fix.")


def _attempts(finding: Finding, files: Mapping[str, str]) -> Iterator[Candidate | DeclinedError]:
    from dltoolkit.diagnosis.edits.program import Program, Site

    program = Program(files)
    for edit in finding.edits:
        try:
            site = Site(program, program.file(edit.file), edit.line)
            yield from maker(edit.kind)(site, **edit.given)
        except DeclinedError as reason:
            yield reason
        except (RecursionError, SyntaxError):  # A part of an f-string, for one, is no code alone.
            yield DeclinedError("The code is too intricate to be edited.")


def maker(kind: str) -> Callable[..., Iterator[Candidate]]:
    """Its module is imported only now, since most reports need none."""
    module, _, name = KINDS[kind].partition(".")
    found = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return cast(Callable[..., Iterator[Candidate]], found)


def with_diffs(run: MeasuredRun, findings: list[Finding]) -> list[Finding]:
    """Each with the diff of its first candidate, if the recorded files are still here."""
    files = RecordedFiles(run.recordings)
    return [_with_diff(f, files) if f.edits and files else f for f in findings]


def _with_diff(finding: Finding, files: Mapping[str, str]) -> Finding:
    fix, first = finding.fix, None
    for number, attempt in enumerate(_attempts(finding, files)):
        if isinstance(attempt, Candidate):
            first = attempt
            fix += f" The diff does this instead: {first.description}." * bool(number)
            break
        if isinstance(attempt, HazardError) and not number:
            fix += f" Take care: {secrets.mask(str(attempt))}"
    if not first:
        return replace(finding, fix=fix)
    diff = "".join(
        f"{secrets.mask(line)}\n"
        for path, text in first.files.items()
        for line in difflib.unified_diff(
            _lines(files[path]), _lines(text), path, path, n=1, lineterm=""
        )
    )
    note = " With this diff, the same seed may give other random numbers." * first.reorders_random
    return replace(finding, diff=diff, fix=fix + note)


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")
