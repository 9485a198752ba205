"""One costly line hides inside an XLA fusion of several lines. Fix: sqrt instead of pow."""

import sys

import jax
import jax.numpy as jnp

FIXED = "--fixed" in sys.argv


@jax.jit
def potential(x):
    with jax.named_scope("potential"):
        r = x * x + 1.0
        if FIXED:  # noqa: SIM108
            well = r * jnp.sqrt(r)
        else:
            well = r**1.5  # planted
        return 0.5 * well - x


x = jnp.linspace(0.5, 2.0, 2048 * 1024).reshape(2048, 1024)
for _ in range(24):
    potential(x).block_until_ready()
