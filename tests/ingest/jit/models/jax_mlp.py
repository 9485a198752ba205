"""A JAX network in training. `# at: NAME` marks the lines that tests look for."""

import jax
import jax.numpy as jnp


def loss(weights, x):
    with jax.named_scope("encoder"):
        with jax.named_scope("dense"):
            h = x @ weights["first"]  # at: first
        h = jnp.tanh(h)  # at: tanh
    with jax.named_scope("head"):
        y = h @ weights["second"]  # at: second
    return jnp.mean(jnp.square(y - x))  # at: loss


@jax.jit
def update(weights, x):
    gradients = jax.grad(loss)(weights, x)  # at: grad
    return {name: weights[name] - 0.01 * gradients[name] for name in weights}  # at: update


weights = {"first": jnp.full((128, 256), 0.01), "second": jnp.full((256, 128), 0.01)}
batch = jnp.linspace(0, 1, 2048 * 128).reshape(2048, 128)
for _ in range(40):
    weights = jax.block_until_ready(update(weights, batch))
