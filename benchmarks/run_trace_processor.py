"""Print the seconds that Perfetto's trace_processor takes to load a trace, its start-up aside.

python benchmarks/run_trace_processor.py TRACE BINARY
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

from perfetto.trace_processor import TraceProcessor, TraceProcessorConfig

CHUNK_BYTES = 32 << 20  # What the package itself sends at a time.


def load_seconds(trace: Path, binary: Path) -> float:
    started: list[float] = []

    def chunks() -> Iterator[bytes]:
        started.append(time.perf_counter())  # The first chunk is asked for once the server is up.
        with trace.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    with TraceProcessor(chunks(), config=TraceProcessorConfig(bin_path=str(binary))) as processor:
        seconds = time.perf_counter() - started[0]
        if not len(processor.query("SELECT id FROM slice LIMIT 1")):
            raise SystemExit(f"{trace}: trace_processor found no slices.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description="Time trace_processor's load of a trace.")
    parser.add_argument("trace", type=Path)
    parser.add_argument("binary", type=Path)
    arguments = parser.parse_args()
    print(f"{load_seconds(arguments.trace, arguments.binary):.3f}")


if __name__ == "__main__":
    main()
