from collections.abc import Iterator

from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared.algebra import Advice, rewrites

_ADVICE = {
    "factor": Advice(
        "Products with a common factor are computed apart",
        "Adding the other factors first leaves one product.",
    ),
    "expand": Advice(
        "A matrix is assembled only to be multiplied once",
        "Applying each term by itself avoids the product of two large matrices.",
    ),
}


@rule("common-factor", "linear algebra")
def common_factor(run: MeasuredRun) -> Iterator[Finding]:
    """A sum of products is cheaper with a factor taken out, or multiplied in.

    Why: `A @ B + A @ C` has two products and `A @ (B + C)` one. The other way round,
    `(A - H.T @ H) @ x` multiplies two matrices, and `A @ x - H.T @ (H @ x)` does not.

    Fix: write the form that the finding shows.

    Saving: the measured time of the replaced work and its gradients, less that of the new
    products at the same speed.

    When it is wrong: one of the products is also used in a step that was not recorded. Rounding
    errors change, most where large terms nearly cancel.
    """
    return rewrites(run, "common-factor", _ADVICE)
