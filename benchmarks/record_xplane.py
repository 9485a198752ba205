"""Record an XPlane of more than a million events from JAX on the CPU.

    python benchmarks/record_xplane.py million.xplane.pb
    python benchmarks/record_xplane.py --tiny-steps tiny_steps.xplane.pb

The program trains a small network with the profiler's default options, so the file has what real
ones have: Python frames, steps, jitted calls, HLO operators with their stats, and the HLO.
With `--tiny-steps` it runs twice as many steps of a function that does almost no work.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

LAYERS = 4
WIDTH = 128
STEPS = 12_000
TINY_WIDTH = 16
TINY_STEPS = 25_000


def loss(weights: list[Any], x: Any) -> Any:
    for weight in weights:
        x = jnp.tanh(x @ weight)
    return jnp.mean(x**2)


def update(weights: list[Any], x: Any) -> list[Any]:
    return [w - 0.01 * g for w, g in zip(weights, jax.grad(loss)(weights, x), strict=True)]


def churn(u: Any) -> Any:
    for _ in range(6):
        u = jnp.tanh(u @ u) + jnp.sin(u)
    return u


def record(output: Path, steps: int, function: Callable[..., Any], state: Any, *rest: Any) -> None:
    """Each step is `state = function(state, *rest)`."""
    step = jax.jit(function)
    state = jax.block_until_ready(step(state, *rest))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for number in range(steps):
                with jax.profiler.StepTraceAnnotation("train", step_num=number):
                    state = jax.block_until_ready(step(state, *rest))
        shutil.move(next(Path(folder).rglob("*.xplane.pb")), output)


def main() -> None:
    parser = argparse.ArgumentParser(description="Record a large XPlane from JAX.")
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--tiny-steps", action="store_true", help="many steps of little work")
    arguments = parser.parse_args()
    if arguments.tiny_steps:
        u = jnp.ones((TINY_WIDTH, TINY_WIDTH))
        record(arguments.output, arguments.steps or TINY_STEPS, churn, u)
    else:
        weights, x = [jnp.eye(WIDTH) for _ in range(LAYERS)], jnp.ones((WIDTH, WIDTH))
        record(arguments.output, arguments.steps or STEPS, update, weights, x)


if __name__ == "__main__":
    main()
