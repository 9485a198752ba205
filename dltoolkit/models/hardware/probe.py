"""The script that `calibration` runs. Each figure is the best of many short tries, which other
work on the machine disturbs least.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

SIDE = 384
MB = 1 << 20
DEFAULT_CACHE = 32 * MB
MAX_ARRAY = 384 * MB
IN_CACHE = 128 << 10


def _best_seconds(work: Callable[[], object], tries: int) -> float:
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _tflops(name: str) -> float:
    a, b, out = np.ones((3, SIDE, SIDE), np.dtype(name))
    return 2 * SIDE**3 / _best_seconds(lambda: np.matmul(a, b, out=out), 20) / 1e12


def _gb_s(size: int, threads: int, tries: int) -> float:
    """An update in place reads and writes each byte once, and allocates nothing."""
    with ThreadPoolExecutor(threads) as pool:
        run = pool.map if threads > 1 else map
        parts = list(run(lambda _: np.ones(size // threads // 4, np.float32), range(threads)))
        return 2 * size / _best_seconds(lambda: list(run(np.negative, parts, parts)), tries) / 1e9


def _cache_bytes() -> int:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    texts = (size.read_text().strip().removesuffix("K") for size in sizes)
    return max((int(text) << 10 for text in texts if text.isdecimal()), default=0) or DEFAULT_CACHE


def main() -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads, cache = min(int(sys.argv[1]), cores or 1), _cache_bytes()
    with ThreadPoolExecutor(threads) as pool:
        single, double = (sum(pool.map(_tflops, [t] * threads)) for t in ("float32", "float64"))
    figures = {
        "fp32_tflops": single,
        "fp64_tflops": double,
        "memory_gb_s": _gb_s(min(2 * cache, MAX_ARRAY), threads, 5),
        "cache_gb_s": _gb_s(IN_CACHE, 1, 500) * threads,  # Each core has its own.
        "cache_mb": cache / 1e6,
    }
    rounded = {name: float(f"{value:.3g}") for name, value in figures.items()}
    print(json.dumps({"model": "cpu", "units": threads, **rounded}))


if __name__ == "__main__":
    main()
