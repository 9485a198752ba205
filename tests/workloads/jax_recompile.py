"""A value that changes every step is a static argument, so each step compiles. Fix: trace it."""

import sys

import jax
import jax.numpy as jnp

FIXED = "--fixed" in sys.argv
x = jnp.ones((256, 256))


def advance(x, t):
    return jnp.tanh(x @ x * t)  # reported


if FIXED:  # noqa: SIM108
    compiled = jax.jit(advance)
else:
    compiled = jax.jit(advance, static_argnames="t")  # planted

for tick in range(1, 25):
    compiled(x, t=0.01 * tick).block_until_ready()
