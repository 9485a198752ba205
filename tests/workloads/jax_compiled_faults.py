"""Faults of compiled JAX code, each beside its fixed twin or a near miss.

The comment on a line names the rule that must report it.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

GRID = np.linspace(0, 1, 200, dtype=np.float32)
GRAM = np.eye(64, dtype=np.float32) + 1
NO_HOISTING = {"xla_disable_hlo_passes": "while-loop-invariant-code-motion"}


def heavy(x):
    return jnp.tanh(jnp.outer(x, x) @ jnp.cos(jnp.outer(x, x + 1))).sum(0)


def curve(theta):
    return jnp.sum(jnp.exp(-((GRID - theta[:, None]) ** 2)), 0)


def moments(x):
    return jnp.stack([jnp.sum(jnp.cumsum(x) ** 2), jnp.sum(jnp.tanh(x) * x[::-1])])


@jax.jit
def batched(due, x):
    return jax.vmap(lambda d, v: lax.cond(d, heavy, jnp.abs, v))(due, x)  # unused-branch


@jax.jit
def shared_condition(due, x):
    return jax.vmap(lambda v: lax.cond(due[0], heavy, jnp.abs, v))(x)


@jax.jit
def cheap_branches(due, x):
    def member(d, v):
        v = heavy(v)
        return lax.cond(d, jnp.negative, jnp.abs, v)

    return jax.vmap(member)(due, x)


@jax.jit
def chosen(due, x):
    return jnp.where(due[0], heavy(x[0]), x[1])  # unused-branch


@jax.jit
def masked(x):
    return jnp.where(x[2] > 0, heavy(x[0]), x[1])


@jax.jit  # undonated-buffer
def store(history, row, k):
    return history.at[k].set(row)


@functools.partial(jax.jit, donate_argnums=0)
def store_donated(history, row, k):
    return history.at[k].set(row)


@jax.jit
def scaled(history):
    return history * 2


@jax.jit
def reverse(theta):
    return jax.jacrev(curve)(theta)  # jacobian-mode


@jax.jit
def forward(theta):
    return jax.jacfwd(curve)(theta)


@jax.jit
def wide_forward(x):
    return jax.jacfwd(moments)(x)  # jacobian-mode


@jax.jit
def square(x):
    return jax.jacrev(lambda v: jnp.tanh(v * v.sum()))(x)


@jax.jit
def per_sample(x):
    return jax.vmap(jax.grad(lambda v: heavy(v).sum()))(x)


@jax.jit
def curvature(x, v):
    return jax.hessian(lambda y: jnp.sum(jnp.tanh(y * y.sum())))(x) @ v  # jacobian-mode


@jax.jit
def traces(a, b):
    return jax.vmap(lambda m: jnp.trace(m @ b))(a)  # partial-result


@jax.jit
def traces_and_products(a, b):
    return jax.vmap(lambda m: (jnp.trace(p := m @ b), p))(a)


@jax.jit
def many_turns(x):
    return lax.fori_loop(0, 1200, lambda i, v: jnp.tanh(v + i), x)  # long-loop


@jax.jit
def few_turns(x):
    return lax.fori_loop(0, 40, lambda i, v: jnp.tanh(v + i), x)


@jax.jit
def mapped(rows):
    return lax.map(jnp.tanh, rows)  # long-loop


@jax.jit
def lookup(table, ids):
    return jax.nn.one_hot(ids, 64) @ table  # cheaper-call: segment_sum


@jax.jit
def smallest(rows):
    return jnp.sort(rows)[:, :3]  # cheaper-call: top_k


@jax.jit
def all_sorted(rows):
    return jnp.sort(rows)[:, :-1]  # costly-line: top_k


@jax.jit
def modes(rows):
    return jnp.linalg.svd(rows[:, :4])[0][:, :2]  # cheaper-call: full_matrices


@jax.jit
def filtered(rows):
    spectrum = jnp.fft.fft(rows)  # cheaper-call: rfft
    return jnp.fft.ifft(spectrum * rows).real


@jax.jit
def analytic(rows):
    return jnp.fft.ifft(jnp.fft.fft(rows) * rows)


@jax.jit
def drawn(key):
    return jax.random.choice(key, 4096, (8,), replace=False)  # costly-line: randint


@jax.jit
def pairs(x):
    return jnp.abs(x[:, None] - x[None]).sum(1)  # costly-line: 128×128×64


@jax.jit
def solves(rhs):
    return jnp.linalg.cholesky(GRAM) @ rhs  # repeated-work


@jax.jit
def refactorizes(gram, rhs):
    def turn(_, v):
        return jnp.linalg.cholesky(gram) @ v  # XLA moves this out of the loop by itself.

    return lax.fori_loop(0, 4, turn, rhs)


@functools.partial(jax.jit, compiler_options=NO_HOISTING)
def keeps_in_loop(gram, rhs):
    def turn(_, v):
        return jnp.linalg.cholesky(gram) @ v  # repeated-work

    return lax.fori_loop(0, 4, turn, rhs)


@jax.jit
def changing(gram):
    return lax.fori_loop(0, 4, lambda _, m: jnp.linalg.cholesky(m) + 1, gram)


@jax.jit
def independent(variance):
    return jnp.linalg.cholesky(2 * jnp.diag(variance))  # structured-product


@jax.jit
def white(level):
    return jnp.linalg.cholesky(level[0] * jnp.eye(64))  # structured-product


@jax.jit
def noisy(gram, variance):
    return jnp.linalg.cholesky(gram + jnp.diag(variance))


@jax.jit
def chained(slopes, weights):
    return jax.vmap(lambda d: jnp.diag(d) @ weights)(slopes)  # structured-product


@jax.jit
def shifted(slopes, weights):
    return jax.vmap(lambda d: (weights + jnp.diag(d)) @ weights)(slopes)


@jax.jit
def sensitivities(weights, x):
    return jax.jacrev(lambda v: jnp.tanh(weights @ v) @ weights)(x)


@jax.jit
def descent(weights, x):
    residuals = lambda v: jnp.tanh(jnp.concatenate([weights @ v, v[:32] * v.sum()]))  # noqa: E731
    return jnp.tensordot(residuals(x), jax.jacrev(residuals)(x), 1)  # jacobian-mode


@jax.jit
def filled(rows):
    def smoothed(rows):
        out = jnp.zeros((64, 32))
        for n in range(32):
            out = out.at[:, n].set(rows[:, n : n + 8].sum(1))  # row-by-row
        return jnp.tanh(out).sum()

    return jax.grad(smoothed)(rows)


@jax.jit
def diffused(field):
    for _ in range(20):
        field = jnp.pad(field[2:] + field[:-2], ((1, 1), (0, 0))).at[0].set(1.0)
    return field


@jax.jit
def stacked(field):
    def advance(u, _):
        return jnp.tanh(u), u

    return lax.scan(advance, field, length=24)  # costly-line: beside the carry


def force(x):
    return jnp.tanh(x[:, None] - x).sum(1)


@jax.jit
def verlet(x, v):
    v += force(x)  # repeated-work
    x += v
    return x, v + force(x)


@jax.jit
def rescaled(x, v):
    v += force(x)
    x += v
    return x, v + force(x)


@jax.jit
def midpoint(x, v):
    v += force(x)
    return x + v, v + force(x + v / 2)


@jax.jit
def messages(x, ids, weights):
    return jnp.tanh(x[ids] + weights[0]) @ weights  # repeated-work


@jax.jit
def weighted_messages(x, ids, weights):
    return (x[ids] * ids[:, None]) @ weights


@jax.jit
def joined(x, ids, weights):
    both = jnp.concatenate([x[ids], weights[:32, :32]], 1)  # repeated-work
    return both @ weights[:, :16]


def misfit(weights, data):
    return jnp.sum(jnp.tanh(jnp.tanh(data @ weights) @ weights) ** 2)


@jax.jit
def logged(weights, data):
    gradient = jax.grad(misfit)(weights, data)
    return gradient, misfit(weights - gradient, data + 1)  # repeated-work


@jax.jit
def searched(weights, data):
    gradient = jax.grad(misfit)(weights, data)
    return jnp.where(misfit(weights - gradient, data) < 1, gradient, 0)


@jax.jit
def attracted(x):
    apart = x[:, None] - x  # cheaper-call
    return (apart / (1 + (apart**2).sum(-1, keepdims=True))).sum(1)


@jax.jit
def encoded(x):
    return jnp.tanh((x[:, None] - x) @ GRAM[:3, :8]).sum(1)


@jax.jit
def deformed(tiny, larger):
    inverses = jnp.linalg.inv(tiny)  # cheaper-call
    return inverses, jnp.linalg.inv(larger)


@jax.jit
def gated(gate, state):
    return jnp.kron(gate, gate[:8, :8]) @ state  # cheaper-call


@jax.jit
def branch(x, weights):
    return jnp.tanh(jnp.repeat(x, 16, 0) @ weights)  # repeated-work


@jax.jit
def depths(density):
    thickness = jnp.tanh(density)
    total = jnp.cumsum(thickness, 0)  # costly-line: cumsum is slow
    return jnp.exp(-total)


@jax.jit
def linked(tiny, larger):
    squares = tiny @ tiny  # cheaper-call
    return squares, larger @ larger


@jax.jit
def fitted(weights, inputs, targets):
    def loss(weights):
        return jnp.mean((jnp.tanh(inputs @ weights) - targets) ** 2)  # shape-mismatch

    return jax.value_and_grad(loss)(weights)


@jax.jit
def ranked(scores, others):
    column = scores[:, None]
    return jnp.mean(jnp.tanh(column - others))


@jax.jit
def density(column, centres):
    return jnp.tanh(column - centres).sum(1)


@jax.jit
def on_grid(column, row, observed):
    return jnp.mean((column * row - observed) ** 2)


@jax.jit
def combined(branch, trunk):
    return jax.vmap(lambda b: jnp.sum(b * trunk, -1))(branch)  # cheaper-call


@jax.jit
def gated_terms(branch, trunk):
    return jnp.tanh(branch[:, None] * trunk).sum(-1)


@jax.jit
def reordered(field):
    return jnp.einsum("abc->cab", field)  # costly-line: another order of axes


def step(k, kept):
    reordered(ones(24, 40, 56))
    on_grid(ones(203, 1), ones(203), ones(203, 203))
    combined(ones(40, 48), ones(56, 48)), gated_terms(ones(16, 12), ones(20, 12))
    fitted(ones(8, 1), ones(200, 8), ones(200))
    ranked(ones(201), ones(201)), density(ones(202, 1), ones(202))
    linked(ones(1000, 4, 4), ones(1000, 8, 8))
    depths(history)
    deformed(ones(1000, 3, 3), ones(1000, 4, 4)), gated(GRAM[:16, :16], ones(128))
    branch(x, GRAM[:32])
    attracted(particles), encoded(particles)
    verlet(ones(70), ones(70)), midpoint(ones(71), ones(71)), joined(x, ids, matrix)
    jnp.tanh(rescaled(ones(72), ones(72))[0])
    messages(x, ids, GRAM[:32, :32]), weighted_messages(x, ids, GRAM[:32, :32])
    logged(matrix, points), searched(matrix, few)
    batched(due, x), shared_condition(due, x), chosen(due, x), masked(x)
    cheap_branches(due, x), store(history, row, k), scaled(history)
    reverse(theta), forward(theta), wide_forward(row), square(row), per_sample(x)
    curvature(row, row), traces(cube, matrix), traces_and_products(cube, matrix)
    many_turns(row), few_turns(row), mapped(matrix), lookup(matrix, ids), smallest(matrix)
    all_sorted(matrix), modes(matrix), filtered(matrix), analytic(matrix)
    drawn(KEY), stacked(points)
    pairs(points), solves(row), refactorizes(GRAM, row), keeps_in_loop(GRAM, row), changing(GRAM)
    independent(row), white(row), noisy(GRAM, row), chained(matrix, GRAM), shifted(matrix, GRAM)
    sensitivities(matrix, row), descent(matrix, row), filled(matrix), diffused(matrix)
    return store_donated(kept, row, k)


def ones(*shape):
    return jax.device_put(np.ones(shape, np.float32))


KEY, particles = jax.random.key(0), ones(192, 3)
due, ids = np.arange(4) < 1, np.arange(32)
x, row, theta, matrix, cube = ones(4, 32), ones(64), ones(4), ones(64, 64), ones(4, 64, 64)
history, kept, points, few = ones(2048, 64), ones(2048, 64), ones(128, 64), ones(96, 64)
for k in range(6):
    kept = step(k, kept)
