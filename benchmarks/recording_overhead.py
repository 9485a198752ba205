"""Measure how much slower the timed steps of a recording are than steps without a profiler.

Needs torch; with jax installed it measures that too. Exits 1 above 1.1 times. That is judged on
the process's CPU time, which other work on the machine disturbs far less than it does wall time.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

import dltoolkit
from dltoolkit.recording.context import Framework
from dltoolkit.recording.settings import DETAILED_STEPS, UNPROFILED_STEPS, Settings

LIMIT = 1.1
TIMED = slice(Settings.warmup, Settings.warmup + Settings.steps)
UNPROFILED = slice(TIMED.stop, TIMED.stop + UNPROFILED_STEPS)
DETAILED = slice(UNPROFILED.stop, UNPROFILED.stop + DETAILED_STEPS)

Step = Callable[[], object]


def transformer() -> Step:
    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(4, 96, 128)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def jax_network() -> Step:
    import jax

    def loss(weights: Any, x: Any) -> Any:
        for weight in weights:
            x = jax.numpy.tanh(x @ weight)
        return x.sum()

    gradient = jax.jit(jax.grad(loss))
    weights, batch = [jax.numpy.eye(256)] * 8, jax.numpy.ones((1024, 256))
    return lambda: jax.block_until_ready(gradient(weights, batch))


def one_recording(framework: Framework, step: Step) -> dict[str, list[float]]:
    """Each step's seconds, by clock."""
    times: dict[str, list[float]] = {"wall": [], "CPU": []}
    with (
        tempfile.TemporaryDirectory() as folder,
        dltoolkit.record(folder, framework=framework) as recording,
    ):
        while not recording.done:
            wall, cpu = time.perf_counter(), time.process_time()
            result = step()
            times["wall"].append(time.perf_counter() - wall)
            times["CPU"].append(time.process_time() - cpu)
            recording.step(result)
    return times


def measure(framework: Framework, step: Step, rounds: int) -> float:
    """Print the ratios, and return that of the timed steps' CPU time."""
    recordings = [one_recording(framework, step) for _ in range(rounds)]

    def median(clock: str, steps: slice) -> float:
        return statistics.median(value for times in recordings for value in times[clock][steps])

    for clock in ("wall", "CPU"):
        base = median(clock, UNPROFILED)
        line = f"{framework}, {clock} time: unprofiled {base * 1e3:.1f} ms"
        line += f", timed {median(clock, TIMED) / base:.3f}×"
        if framework == "torch":
            line += f", detailed {median(clock, DETAILED) / base:.2f}×"
        print(line)
    return median("CPU", TIMED) / median("CPU", UNPROFILED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="recordings for each framework")
    rounds = parser.parse_args().rounds
    ratios = [measure("torch", transformer(), rounds)]
    if importlib.util.find_spec("jax"):
        ratios.append(measure("jax", jax_network(), rounds))
    sys.exit(max(ratios) > LIMIT)


if __name__ == "__main__":
    main()
