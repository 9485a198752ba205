"""A rewrite is given in the user's own words, also where the graph holds its transpose."""

import pytest

from dltoolkit.analyses.algebra.naming import in_own_words


@pytest.mark.parametrize(
    ("line", "written", "rewritten", "expected"),
    [
        (
            "gain = (jnp.linalg.inv(S) @ (H @ P)).T",
            "A.T @ jnp.linalg.inv(B.T)",
            "jnp.linalg.solve(B, A).T",
            ("jnp.linalg.inv(S) @ (H @ P)", "jnp.linalg.solve(S, H @ P)"),
        ),
        (
            "out = layer(torch.inverse(K) @ y)",
            "(torch.linalg.inv(B.T).T @ A).T @ C.T",
            "torch.linalg.solve(B, A).T @ C.T",
            ("torch.inverse(K) @ y", "torch.linalg.solve(K, y)"),
        ),
        ("out = layer(z)", "A.T @ torch.linalg.inv(B.T)", "torch.linalg.solve(B, A).T", None),
    ],
)
def test_transposes_and_shared_factors_are_left_out(line, written, rewritten, expected):
    assert in_own_words([line], written, rewritten) == expected
