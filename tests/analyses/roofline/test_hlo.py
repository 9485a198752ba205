"""Models of XLA's instructions, against closed formulas and XLA's own count."""

import pytest
from support import select

jax = pytest.importorskip("jax")
jnp = jax.numpy


def test_instructions_are_counted_once_for_each_run(tmp_path):
    n = 96
    a, image, window = jnp.eye(n) + 1, jnp.ones((2, 3, 16, 16)), jnp.ones((5, 3, 3, 3))

    def chain(a):
        return jnp.tanh(a) * a + a

    def loop(a):
        return jax.lax.fori_loop(0, 4, lambda _, x: x @ a, a)

    def conv(image, window):
        return jax.lax.conv(image, window, (1, 1), "VALID")

    def wave(a):
        return jnp.fft.fft(a.reshape(-1, 64).astype(jnp.complex64))

    def factor(a):
        return jnp.linalg.cholesky(a)

    def row(a):
        return a[3] * 2

    calls = [(jax.jit(f), (a,)) for f in (chain, loop, wave, factor, row)]
    calls.append((jax.jit(conv), (image, window)))
    for function, arguments in calls:
        function(*arguments).block_until_ready()
    with jax.profiler.trace(tmp_path):
        for function, arguments in calls:
            function(*arguments).block_until_ready()
    rows = select(
        next(tmp_path.rglob("*.xplane.pb")),
        """SELECT region, op_class, sum(flops)::BIGINT, sum(bytes)::BIGINT, min(dtype)
        FROM ops JOIN compiled_events USING (event_id) GROUP BY ALL""",
    )
    found = {(region.removeprefix("jit_"), op_class): rest for region, op_class, *rest in rows}

    counted = calls[0][0].lower(a).compile().cost_analysis()
    assert found["chain", "fused"] == [
        counted["flops"] + counted["transcendentals"],
        counted["bytes accessed"],
        "float32",
    ]
    assert found["loop", "product"][:2] == [4 * 2 * n**3, 4 * 3 * 4 * n * n]
    assert found["conv", "convolution"][0] == 2 * (2 * 5 * 14 * 14) * 27
    assert found["wave", "fft"][0] == 5 * n * n * 6
    assert found["factor", "solver"][0] == n**3 / 3
    assert found["row", "fused"][:2] == [n, 2 * 4 * n]
