"""Time each proposed rewrite against the code that it replaces, and compare with the estimate.

    python benchmarks/rewrites.py torch
    MATRIX_SIZE=1024 python benchmarks/rewrites.py jax

The cases are those of tests/analyses/algebra/programs.
Gains are shares of the replaced code's CPU time.
"""

import argparse
import importlib
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import dltoolkit

REPEATS = 5


def cpu_seconds(run: Callable[[], object]) -> float:
    run()
    return min(timeit.repeat(run, timer=time.process_time, number=1, repeat=REPEATS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["torch", "jax"])
    framework = parser.parse_args().framework
    os.environ.setdefault("MATRIX_SIZE", "512")
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    forms = importlib.import_module("analyses.algebra.forms")

    names, step = forms.load(framework)
    with tempfile.TemporaryDirectory() as folder:
        with dltoolkit.record(
            folder, warmup=2, steps=3, max_seconds=300, framework=framework
        ) as recording:
            while not recording.done:
                recording.step(step())
        with dltoolkit.open(folder) as run:
            rows = run.sql("FROM matrix_rewrites ORDER BY source_line").rows(named=True)
    errors, speedups = [], []
    print("estimated  measured  code")
    for row in forms.runnable(rows):
        before, after = (
            cpu_seconds(forms.as_function(row[k], names)) for k in ("written", "rewritten")
        )
        estimated, measured = row["saving_ns"] / row["time_ns"], 1 - after / before
        errors.append(abs(estimated - measured))
        speedups.append(before / after)
        print(f"{estimated:9.0%} {measured:9.0%}  {row['written']}")
    print(
        f"{len(errors)} rewrites; the least speed-up is {min(speedups):.2f}; the estimate is off "
        f"by {statistics.median(errors):.0%} in the median and {max(errors):.0%} at most"
    )


if __name__ == "__main__":
    main()
