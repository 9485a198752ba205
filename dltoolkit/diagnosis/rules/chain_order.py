from collections.abc import Iterator

from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared.algebra import Advice, rewrites

_ADVICE = {
    "chain": Advice(
        "Matrices are multiplied in a costly order",
        "Other brackets give the same result with less arithmetic.",
    )
}


@rule("chain-order", "linear algebra")
def chain_order(run: MeasuredRun) -> Iterator[Finding]:
    """A product of several matrices is computed in a costly order.

    Why: `A @ B @ x` runs from the left, so it multiplies two matrices where `A @ (B @ x)`
    multiplies a matrix by a vector twice. Neither PyTorch nor XLA changes the order.

    Fix: use the brackets that the finding shows. They are the cheapest for the recorded shapes,
    counting memory traffic and the backward pass.

    Saving: the measured time of the products and their gradients, less that of the new ones at
    the same speed.

    When it is wrong: the shapes differ in other steps, or the intermediate product is also used
    in a step that was not recorded. Rounding errors change with the order. Separate layers of a
    network are never merged.
    """
    return rewrites(run, "chain-order", _ADVICE)
