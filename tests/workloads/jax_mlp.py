"""A JAX network in training. A comment marks each line whose work must be found."""

import functools

import jax
import jax.numpy as jnp


@jax.jit
def initial(key):
    return [0.05 * jax.random.normal(k, (256, 256)) for k in jax.random.split(key, 3)]


def loss_of(weights, x):
    h = x
    for w in weights:
        h = h @ w  # product
        h = jnp.tanh(h)
    return jnp.mean((h - x) ** 2)


@functools.partial(jax.jit, donate_argnums=0)
def update(weights, x):
    loss, grads = jax.value_and_grad(loss_of)(weights, x)
    return [w - 0.1 * g for w, g in zip(weights, grads, strict=True)], loss


weights, x = initial(jax.random.key(0)), jnp.ones((512, 256))
for _ in range(16):
    weights, loss = update(weights, x)
print(float(loss).hex())
