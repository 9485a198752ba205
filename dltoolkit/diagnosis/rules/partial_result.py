from collections.abc import Iterator

from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared.algebra import Advice, rewrites

_ADVICE = {
    form: Advice(f"A whole product is computed for {part}", "Nothing else of it is read.")
    for form, part in {
        "elements": "a few of its elements",
        "rows": "some of its rows",
        "columns": "some of its columns",
        "diagonal": "its diagonal",
        "trace": "its trace",
    }.items()
} | {
    "layer": Advice(
        "A layer is applied to more than is used",
        "Only some rows of its result are read.",
        "Select before the layer and not after it, as in `layer(x[:, -1])` for `layer(x)[:, -1]`.",
    )
}


@rule("partial-result", "linear algebra")
def partial_result(run: MeasuredRun) -> Iterator[Finding]:
    """A whole product is computed for an element, a few rows or columns, its diagonal or trace.

    Why: the frameworks compute all of `A @ B` before they take a part of it.

    Fix: select from the factors first, as in `A[i] @ B`. The diagonal is `(A * B.T).sum(-1)`.
    Whatever is added to the product needs the same selection.

    Saving: the measured time of the product and its gradients, less an estimate for the part.

    When it is wrong: the rest is read in a step that was not recorded, or is saved or sent
    somewhere without an operator.
    """
    return rewrites(run, "partial-result", _ADVICE)
