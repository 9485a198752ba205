"""Measure what PyTorch's profiler costs for each event that it records. Needs torch.

The defaults of the query `profiler_overhead` come from here.
"""

import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

REPEATS = 5
ROUNDS = 7
MODEL = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
BATCH = torch.randn(1, 4, 8)


def step() -> None:
    for _ in range(10):
        MODEL(BATCH).sum().backward()


def fastest_ns() -> int:
    times = []
    for _ in range(REPEATS):
        start = time.thread_time_ns()
        step()
        times.append(time.thread_time_ns() - start)
    return min(times)


def profiled(**options: bool) -> tuple[int, Counter[str]]:
    """The step's time, and the events that all its repeats left, by category."""
    with torch.profiler.profile(**options) as profile:
        step_ns = fastest_ns()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_bytes())["traceEvents"]
    return step_ns, Counter(event.get("cat") for event in events)


def main() -> None:
    torch.set_num_threads(1)
    for what, option, category in (
        ("operator", None, "cpu_op"),
        ("its shapes", "record_shapes", "cpu_op"),
        ("Python frame", "with_stack", "python_function"),
        ("allocation or free", "profile_memory", "cpu_instant_event"),
    ):
        without, with_ = [], []
        for _ in range(ROUNDS):
            without.append(profiled()[0] if option else fastest_ns())
            step_ns, counts = profiled(**{option: True} if option else {})
            with_.append(step_ns)
        print(f"{what}: {(min(with_) - min(without)) * REPEATS / counts[category]:.0f} ns")


if __name__ == "__main__":
    main()
