"""Check the parts of a recorded job against its own timers, and measure what the clock costs.

Needs torch and jax. Exits 1 if a part is off by over 10%, or the clock costs over 2%.
For the cost, a plain and a recorded run take turns on one core, and the other is suspended.
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import dltoolkit

PART_LIMIT, COST_LIMIT = 0.10, 0.02
WARM_TURNS, TURN_STEPS = 5, 4  # The first turns hold the profiled steps.

SET_UP = {
    "torch": """
import torch
torch.set_num_threads(1)
layer = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
model, batch = torch.nn.TransformerEncoder(layer, 4), torch.randn(4, 96, 128)
optimizer = torch.optim.AdamW(model.parameters())
def step():
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
""",
    "jax": """
import jax, jax.numpy as jnp
def loss(weights, x):
    for weight in weights:
        x = jnp.tanh(x @ weight)
    return x.sum()
gradient, weights, batch = jax.jit(jax.grad(loss)), [jnp.eye(256)] * 8, jnp.ones((2048, 256))
def step():
    jax.block_until_ready(gradient(weights, batch))
""",
}
# The parts last as long as they sleep. A step is timed by the later ones, which no profiler slows.
EPOCHS = """
import json, statistics, time
began = time.perf_counter()
{set_up}
time.sleep(1)
start_up, steps = time.perf_counter() - began, []
for epoch in range(5):
    time.sleep(0.15)
    for number in range(20):
        began = time.perf_counter()
        step()
        steps.append(time.perf_counter() - began)
    for _ in range(10):
        validate = time.sleep(0.04)
    save = time.sleep(0.25)
usual = statistics.mean(steps[15:])
known = {{"start-up": start_up + steps[0] - usual, "steps": 100 * usual}}
print(json.dumps(known | {{"validation": 2, "checkpoint": 1.25, "epoch-start": 0.75}}))
"""
TURNS = """
import sys, time
{set_up}
for _ in sys.stdin:
    began = time.perf_counter()
    for _ in range({steps}):
        step()
    print(time.perf_counter() - began, flush=True)
"""


def recorded(folder: Path) -> list[str]:
    options = ["-o", str(folder / "run"), "--no-report", str(folder / "job.py")]
    return [sys.executable, "-m", "dltoolkit", "record", *options]


def worst_part(framework: str, folder: Path) -> float:
    shutil.rmtree(folder / "run", ignore_errors=True)
    (folder / "job.py").write_text(EPOCHS.format(set_up=SET_UP[framework]))
    known = json.loads(subprocess.check_output(recorded(folder), stderr=subprocess.DEVNULL))
    with dltoolkit.open(folder / "run") as run:
        job = run.analyze().job
    assert job and sum(part.ns for part in job.parts) == job.wall_ns
    errors = {p.part: p.ns / 1e9 / known[p.part] - 1 for p in job.parts if p.part in known}
    print(f"{framework}:", ", ".join(f"{part} {error:+.1%}" for part, error in errors.items()))
    return float(max(map(abs, errors.values())))


def cost(framework: str, folder: Path, turns: int) -> float:
    shutil.rmtree(folder / "run", ignore_errors=True)
    (folder / "job.py").write_text(TURNS.format(set_up=SET_UP[framework], steps=TURN_STEPS))
    jobs = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        for command in ([sys.executable, str(folder / "job.py")], recorded(folder))
    ]

    def turn(job: "subprocess.Popen[bytes]") -> float:
        assert job.stdin and job.stdout
        job.send_signal(signal.SIGCONT)
        job.stdin.write(b"\n")
        seconds = float(job.stdout.readline())
        job.send_signal(signal.SIGSTOP)
        return seconds

    try:
        times = [list(map(turn, jobs)) for _ in range(WARM_TURNS + turns)][WARM_TURNS:]
    finally:
        for job in jobs:
            job.kill()
    ratios = [with_clock / plain for plain, with_clock in times]
    step_ms = statistics.median(plain for plain, _ in times) / TURN_STEPS * 1e3
    low, middle, high = statistics.quantiles(ratios)
    print(f"{framework}: {step_ms:.0f} ms a step, {middle:.3f}× (quartiles {low:.3f}, {high:.3f})")
    return middle - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=60)
    turns = parser.parse_args().turns
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        parts = [worst_part(framework, Path(folder)) for framework in SET_UP]
        costs = [cost(framework, Path(folder), turns) for framework in SET_UP]
    sys.exit(max(parts) > PART_LIMIT or max(costs) > COST_LIMIT)


if __name__ == "__main__":
    main()
