"""Count how often `diff --fail-over` fails a program that has not changed.

Each pair is two recordings of one of the tests' workloads, made one after the other. Needs torch,
and a machine that does nothing else. Exits 1 if any pair is called slower.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import dltoolkit

WORKLOADS = Path(__file__).parent.parent / "tests" / "workloads"
PROGRAMS = ("transformer.py", "cnn.py", "pinn.py", "tiny_ops.py", "dataloader_stall.py")


def record(program: str, folder: Path) -> Path:
    script = str(WORKLOADS / program)
    command = [sys.executable, "-m", "dltoolkit", "record", "-o", str(folder), script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{program} could not be recorded:\n{done.stderr}")
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--limit", type=float, default=10, help="The gate's, in percent.")
    parser.add_argument("programs", nargs="*", default=PROGRAMS, help="Files in tests/workloads.")
    options = parser.parse_args()
    outcomes: Counter[str] = Counter()
    for program in itertools.islice(itertools.cycle(options.programs), options.pairs):
        with tempfile.TemporaryDirectory() as scratch:
            before, after = (record(program, Path(scratch, name)) for name in ("before", "after"))
            gate = dltoolkit.diff(before, after).gate(options.limit)
        outcomes[gate.outcome] += 1
        print(f"{program:22} {gate.outcome:12} {gate.message}", flush=True)
    print(
        f"Of {options.pairs} pairs, a gate of {options.limit:g}% passed {outcomes['passed']}, "
        f"called {outcomes['slower']} slower and could not tell for {outcomes['cannot-tell']}."
    )
    return int(outcomes["slower"] > 0)


if __name__ == "__main__":
    sys.exit(main())
