"""Many spellings in one step. A comment gives the rule and form due at its line, if any."""

import os

import jax
import jax.numpy as jnp
import numpy as np

n = int(os.getenv("MATRIX_SIZE", "256"))
random = np.random.default_rng(0)


def operands():
    shapes = dict.fromkeys("ABCH", (n, n)) | dict.fromkeys("duv", (n,))
    shapes |= {"X": (n, 8), "P": (2, n, n), "Q": (2, n, n), "Y": (2, n, 4), "e": (n - 1,)}
    made = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return jax.device_put(made | {"S": made["C"] / n + np.eye(n, dtype=np.float32)})


def order(A, B, v):
    return A @ B @ v  # chain-order chain


def order_transposed(H, X):
    return jnp.dot(H.T @ H, X)  # chain-order chain


def order_batched(P, Q, Y):
    return P @ Q @ Y  # chain-order chain


def order_trained(A, B, X):
    def loss(A, B):
        return jnp.tanh(A @ B @ X).sum()  # chain-order chain

    return jax.grad(loss, (0, 1))(A, B)


def order_in_a_loop(A, B, v):
    def turn(_, v):
        return jnp.tanh((A * v) @ B @ v)  # chain-order chain

    return jax.lax.fori_loop(0, 4, turn, v)


def good_order(A, B, v):
    return A @ (B @ v), jnp.einsum("ij,jk,k->i", B, A, v)


def returned_intermediate(A, B, v):
    both = A @ B
    return both @ v, both


def layers(A, B, v):
    with jax.named_scope("first"):
        hidden = A @ B
    with jax.named_scope("second"):
        return hidden @ v


def attention(P, Q):
    return jax.nn.softmax(P @ Q.mT / 16) @ Q


def scanned_layers(P, A):
    def layer(x, weight):
        heads = jnp.einsum("td,dhe->hte", x, weight.reshape(n, 4, -1))
        mixed = jax.nn.softmax(heads @ heads.mT) @ heads
        return mixed.swapaxes(0, 1).reshape(x.shape), None

    return jax.lax.scan(layer, A[:32], P)[0]


def forward_mode(A, v):
    return jax.jacfwd(lambda v: jnp.tanh(A @ v))(v)


def rematerialized(A, B):
    return jax.grad(lambda B: jax.checkpoint(lambda B: jnp.tanh(A @ B))(B).sum())(B)


def merged_by_xla(A, B, C):
    return jax.lax.fori_loop(0, 4, lambda _, x: jnp.tanh(x + A @ B), C) * (A @ B)


def left_in_a_loop(A, C):
    def turn(_, x):
        return jnp.tanh(x + narrow @ narrow.T)  # repeated-product loop

    narrow = A[:, :100] + 1
    return jax.lax.fori_loop(0, 8, turn, C)


# XLA's CPU backend would move it out.
left_in_a_loop.options = {"xla_disable_hlo_passes": "while-loop-invariant-code-motion"}


def factor(A, B, C):
    return A @ B - A @ C  # common-factor factor


def expand(A, H, v):
    return (A - H.T @ H) @ v  # common-factor expand


def inverse(S, v):
    return jnp.linalg.inv(S) @ v  # explicit-inverse general


def inverse_on_the_right(S, X):
    return X.T @ jnp.linalg.inv(S)  # explicit-inverse general


def reused_inverse(S, v):
    inverted = jnp.linalg.inv(S)
    return inverted @ v, inverted.sum()


def solved(S, v):
    return jnp.linalg.solve(S, v)


def diagonal(d, A):
    return jnp.diag(d) @ A  # structured-product diagonal


def tridiagonal(d, e, A):
    return (jnp.diag(d) + jnp.diag(e, 1) - jnp.diag(e, -1)) @ A  # structured-product banded


def bidiagonal_on_the_right(e, A):
    return A @ (jnp.eye(n) + jnp.diag(e, 1))  # structured-product banded


def triangular(A, B):
    big, tall = jnp.tile(A, (4, 4)), jnp.tile(B, (4, 1))
    return jnp.triu(big) @ tall  # structured-product triangular


def filled_in(d, A, B):
    return (jnp.diag(d) + B) @ A, jnp.diag(d).at[0].set(1) @ A


def element(A, B):
    return (A @ B)[2, 3]  # partial-result elements


def row(A, B):
    return (A @ B)[2]  # partial-result rows


def trace(A, B):
    return jnp.trace(A @ B)  # partial-result trace


def variance(A, B, C):
    return jnp.diag(C - A.T @ B)  # partial-result diagonal


def all_parts_are_read(A, B):
    first, second = jnp.split(A @ B, 2)
    return first * second
