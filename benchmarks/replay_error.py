"""Print the error of the unchanged replay on every real GPU trace of a corpus.

Usage: python benchmarks/replay_error.py CORPUS/traces

A folder whose files are all named `rank*` counts as one run.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import dltoolkit
from dltoolkit.common.wording import duration

WITHIN = 0.03

_CHECK = """
SELECT c.*, (SELECT bool_or(basis = 'device') FROM coverage) AS has_kernels,
    (SELECT bool_or(basis = 'missing') FROM coverage) AS lost_kernels,
    (SELECT bool_or(regexp_matches(process_name, '\\b(TPU|MTIA)\\b')) FROM threads) AS other_device
FROM replay_check c"""


def runs(corpus: Path) -> Iterator[Path]:
    for folder in sorted(path for path in corpus.iterdir() if path.is_dir()):
        files = sorted(path for path in folder.iterdir() if path.suffix != ".txt")
        yield from [folder] if files and all(f.name.startswith("rank") for f in files) else files


def main(corpus: Path) -> None:
    errors: list[float | None] = []
    without_kernels = 0
    print("| Trace | Steps replayed | Measured | Error |\n| --- | --- | --- | --- |")
    for path in runs(corpus):
        try:
            with dltoolkit.open(path) as run:
                row = run.sql(_CHECK).row(0, named=True)
        except dltoolkit.TraceError:
            continue  # A side file, or damaged beyond repair.
        if row["other_device"] or not (row["has_kernels"] or row["lost_kernels"]):
            continue
        figures = f"| | none, as {row['withheld']}"
        if row["error_share"] is not None:
            figures = f"{row['steps']} | {duration(row['measured_ns'])} | {row['error_share']:+.2%}"
        print(f"| {path.relative_to(corpus)} | {figures} |", flush=True)
        if row["has_kernels"]:
            errors.append(row["error_share"])
        else:
            without_kernels += 1
    good = sum(error is not None and abs(error) <= WITHIN for error in errors)
    print(f"\nWithin {WITHIN:.0%}: {good} of {len(errors)} traces with GPU records.")
    print(f"{without_kernels} more launched kernels that were not recorded, and have no replay.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
