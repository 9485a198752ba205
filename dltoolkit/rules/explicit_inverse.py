from collections.abc import Iterator

from dltoolkit.findings import Finding
from dltoolkit.rules.base import rule
from dltoolkit.rules.shared.algebra import Advice, rewrites
from dltoolkit.rules.subject import Subject

_TITLE = "An inverse is formed for one product"
_TRIANGULAR = Advice(_TITLE, "The matrix is triangular, so substitution solves the system.")
_ADVICE = {
    "general": Advice(_TITLE, "Solving the system is faster, and more accurate."),
    "cholesky": Advice(_TITLE, "The Cholesky factor solves the system directly."),
    "lower": _TRIANGULAR,
    "upper": _TRIANGULAR,
}


@rule("explicit-inverse", "linear algebra")
def explicit_inverse(subject: Subject) -> Iterator[Finding]:
    """A matrix is inverted only to be multiplied once.

    Why: an inverse factors the matrix and then solves for every column of the identity. A solver
    factors it and solves for your columns alone, with smaller rounding errors.

    Fix: `linalg.solve`; or `solve_triangular` or `cholesky_solve` where the finding says so.

    Saving: the measured time of the inverse, the product and their gradients, less an estimate
    for the solver. With as many right-hand sides as rows there is little to gain, and no finding.

    When it is wrong: the inverse is used again in a step that was not recorded. The estimate for
    a GPU has not been checked against one.
    """
    return rewrites(subject, "explicit-inverse", _ADVICE)
