from collections.abc import Iterator

from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared import movement

MIN_SHARE = 0.10

_FIXES = {
    "padding fixed": "Pad each batch only to its own longest sequence. For a Hugging Face "
    'tokenizer, that is padding="longest" or a DataCollatorWithPadding.',
    "padding uneven": "Put sequences of similar length into one batch, or pack several into a row. "
    "That changes the order of the samples.",
}


@rule("padding", "wasted tensor work")
def padding(run: MeasuredRun) -> Iterator[Finding]:
    """Most of a batch is the filler that brings its sequences to one width.

    Why: a mask hides the filler from the result, but the model computes on it all the same.
    Attention's work even grows with the square of the width.

    Fix: pad each batch only to its longest sequence. If one long sequence sets that width for many
    short ones, group them by length.

    Saving: each operator that has the padded axis shrinks with it, down to the cost of calling it.
    It is reported from 10% of the step.

    When it is wrong: the model needs one width, as a flattening layer or a captured CUDA graph
    does, or it has no mask, so that the filler changes its results. Only `dltoolkit record` sees
    the values of a batch, and only those given to a PyTorch module in the two detailed steps.
    Runs with compiled code are not judged, since each new width would be compiled again.
    """
    movement.needs_graph(run)
    yield from movement.report(run, movement.sites(run, *_FIXES), _describe, MIN_SHARE)


def _describe(found: movement.Found) -> tuple[str, str, str]:
    return (
        "Much of the work is on padding",
        f"Sequences of length {found.main['subject']}. On tensors of that width, {found.cost}.",
        _FIXES[found.main["kind"]],
    )
