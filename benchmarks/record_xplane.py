"""Record an XPlane of more than a million events from JAX on the CPU.

    python benchmarks/record_xplane.py million.xplane.pb

The program trains a small network with the profiler's default options, so the file has what real
ones have: Python frames, steps, jitted calls, HLO operators with their stats, and the HLO.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

LAYERS = 4
WIDTH = 128
STEPS = 12_000


def loss(weights: list[Any], x: Any) -> Any:
    for weight in weights:
        x = jnp.tanh(x @ weight)
    return jnp.mean(x**2)


def update(weights: list[Any], x: Any) -> list[Any]:
    return [w - 0.01 * g for w, g in zip(weights, jax.grad(loss)(weights, x), strict=True)]


def record(output: Path, steps: int) -> None:
    step = jax.jit(update)
    x = jnp.ones((WIDTH, WIDTH))
    weights = jax.block_until_ready(step([jnp.eye(WIDTH) for _ in range(LAYERS)], x))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for number in range(steps):
                with jax.profiler.StepTraceAnnotation("train", step_num=number):
                    weights = jax.block_until_ready(step(weights, x))
        shutil.move(next(Path(folder).rglob("*.xplane.pb")), output)


def main() -> None:
    parser = argparse.ArgumentParser(description="Record a large XPlane from JAX.")
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    arguments = parser.parse_args()
    record(arguments.output, arguments.steps)


if __name__ == "__main__":
    main()
