"""Heat spreading through a plate, driven by a measured source, in JAX.

    python examples/jax_heat_equation.py profile
    dltoolkit analyze profile

The solver is compiled and fast, but each step first parses its source term from a text file.
"""

import argparse
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

SIZE = 256
SUBSTEPS = 10
STEPS = 8
DIFFUSION = 0.2  # The explicit scheme is stable below 0.25.


def write_measurements(folder: Path) -> list[Path]:
    """A hot spot that circles the plate, one file for each step."""
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    paths = [folder / f"source{step}.txt" for step in range(STEPS)]
    for step, path in enumerate(paths):
        angle = 2 * np.pi * step / STEPS
        distance = (x - 0.5 * np.cos(angle)) ** 2 + (y - 0.5 * np.sin(angle)) ** 2
        np.savetxt(path, np.exp(-20 * distance))
    return paths


def read_data(path: Path) -> NDArray[np.float32]:
    return np.loadtxt(path, dtype=np.float32)


def advance(temperature: jax.Array, source: jax.Array) -> jax.Array:
    def substep(_: int, u: jax.Array) -> jax.Array:
        edged = jnp.pad(u, 1)
        laplacian = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:] - 4 * u
        return u + DIFFUSION * laplacian + source / SUBSTEPS

    result: jax.Array = jax.lax.fori_loop(0, SUBSTEPS, substep, temperature)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description="Solve the heat equation and record it.")
    parser.add_argument("output", type=Path, help="folder for the profile")
    output = parser.parse_args().output
    solver = jax.jit(advance)
    with tempfile.TemporaryDirectory() as folder:
        paths = write_measurements(Path(folder))
        temperature = jnp.zeros((SIZE, SIZE))
        solver(temperature, read_data(paths[0])).block_until_ready()  # Compile before recording.
        with jax.profiler.trace(output):
            for step, path in enumerate(paths):
                with jax.profiler.StepTraceAnnotation("step", step_num=step):
                    temperature = jax.block_until_ready(solver(temperature, read_data(path)))
    print(f"Hottest point: {float(temperature.max()):.3f}")


if __name__ == "__main__":
    main()
