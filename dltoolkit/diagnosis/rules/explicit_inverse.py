from collections.abc import Iterator

from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.base import rule
from dltoolkit.diagnosis.rules.shared.algebra import Advice, rewrites

_TITLE = "An inverse is formed for one product"
_TRIANGULAR = Advice(_TITLE, "The matrix is triangular, so substitution solves the system.")
_ADVICE = {
    "general": Advice(_TITLE, "Solving the system is faster, and more accurate."),
    "cholesky": Advice(_TITLE, "The Cholesky factor solves the system directly."),
    "lower": _TRIANGULAR,
    "upper": _TRIANGULAR,
}


@rule("explicit-inverse", "linear algebra")
def explicit_inverse(run: MeasuredRun) -> Iterator[Finding]:
    """A matrix is inverted only to be multiplied once.

    Why: an inverse factors the matrix and then solves for every column of the identity. A solver
    factors it and solves for your columns alone, with smaller rounding errors.

    Fix: `linalg.solve`; or `solve_triangular` or `cholesky_solve` where the finding says so.

    Saving: the measured time of the inverse, the product and their gradients, less an estimate
    for the solver. With as many right-hand sides as rows there is little to gain, and no finding.

    When it is wrong: the inverse is used again in a step that was not recorded. The estimate for
    a GPU has not been checked against one.
    """
    return rewrites(run, "explicit-inverse", _ADVICE)
