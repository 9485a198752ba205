"""XLA's plans against `memory_analysis()`."""

import functools

import pytest
from support import select

jax = pytest.importorskip("jax")
jnp = jax.numpy


def loss(params, x):
    h = x
    for w in params:
        h = jnp.tanh(h @ w)
    return jnp.mean((h - x) ** 2)


@functools.partial(jax.jit, donate_argnums=0)
def update(params, x):
    value, grads = jax.value_and_grad(loss)(params, x)
    return [w - 0.1 * g for w, g in zip(params, grads, strict=True)], value


@jax.jit
def spectral(u):
    def body(u, _):
        v = jnp.fft.ifft2(0.9 * jnp.fft.fft2(u)).real
        return v @ v, v.sum()

    return jax.lax.scan(body, u, None, length=3)


@jax.jit
def solved(a):
    return jnp.linalg.solve(a @ a.T + jnp.eye(len(a)), a).sum()


@jax.jit
def scaled(x):
    return 2 * x + jnp.arange(x.shape[1])


@jax.jit
def not_traced(x):
    return jnp.tile(x, (100, 1))


def test_each_programs_peak_is_xlas_own(tmp_path):
    x, u = jnp.ones((512, 128)), jnp.ones((64, 64))
    params = [jnp.ones((128, 128)) for _ in range(3)]
    calls = {update: (params, x), spectral: (u,), solved: (u,), scaled: (x,)}
    compiled = {f.__name__: (f.lower(*given).compile(), given) for f, given in calls.items()}
    not_traced(x).block_until_ready()
    with jax.profiler.trace(tmp_path):
        for program, given in compiled.values():
            jax.block_until_ready(program(*given))

    expected = set()
    for name, (program, _) in compiled.items():
        stats = program.memory_analysis()
        parts = ("argument", "output", "alias", "temp")
        given, made, both, temp = (getattr(stats, f"{part}_size_in_bytes") for part in parts)
        expected.add((f"jit_{name}", given, made, both, temp, given + made - both + temp))
    columns = "program, argument_bytes, output_bytes, alias_bytes, temp_bytes, peak_bytes"
    assert set(select(tmp_path, f"SELECT {columns} FROM program_memory")) == expected
    largest = max(row[-1] for row in expected)
    assert select(tmp_path, "SELECT peak_bytes, basis FROM memory_peaks") == [(largest, "xla")]
    assert select(tmp_path, "SELECT sum(bytes) FROM tensors WHERE live_at_peak") == [(largest,)]

    roles = dict(select(tmp_path, "SELECT role, bytes FROM memory_by_role"))
    assert (roles["parameter"], roles["input"]) == (3 * 128 * 128 * 4, x.nbytes)
    saved = "SELECT shape, dtype FROM tensors WHERE role = 'activation' AND source_line = {}"
    layer = loss.__code__.co_firstlineno + 3
    assert select(tmp_path, saved.format(layer)) == [([512, 128], "float32")] * 3
