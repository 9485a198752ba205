"""Damage sound inputs at random for a bounded time: python tests/fuzz.py --seconds 600 [PATH...].

Each must be read or refused. One that raises anything else, or takes too much time or memory, is
saved. A path is a small trace, or a folder such as a recording. Without any, some are made.
"""

import argparse
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from pathlib import Path

from ingest.fuzzing import damage, seeds, targets

import dltoolkit

CPU_SECONDS = 10
MEMORY_BYTES = 3 << 30

# name: (the target, the kinds of file that it takes, its share of the time)
TARGETS = {
    "scanner": (targets.scanner, {"chrome-json"}, 1),
    "json": (targets.staging, {"chrome-json"}, 2),
    "perfetto": (targets.staging, {"perfetto"}, 2),
    "xplane": (targets.staging, {"xplane"}, 2),
    "log": (targets.compile_log, {"compile-log"}, 1),
    "graph": (targets.execution_trace, {"execution-trace"}, 1),
    "hlo": (targets.hlo, {"hlo"}, 1),
    "whole": (targets.whole, seeds.KINDS - {"hlo"}, 10),
}


def attempt(target, seed, rng, folder):
    """Whether the target read a damaged copy of the seed, or refused it."""
    ways = [damage.protobuf_fields if seed.kind in seeds.BINARY else damage.text_values]
    if rng.random() < (0.15 if target is targets.whole else 0.5):
        ways = [*ways[: rng.randrange(2)], damage.any_bytes]
    data = seed.data
    for way in ways:
        data = way(data, rng)
    if seed.folder and target is targets.whole:
        shutil.copytree(seed.folder, folder, copy_function=shutil.copyfile)
    (path := folder / seed.name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        target(path, rng)
    except dltoolkit.TraceError:
        return "refused"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def fuzz(pools, options):
    """The outcomes and CPU seconds of each target. A fault is shown once for its place."""
    outcomes, spent, places, number = defaultdict(Counter), Counter(), set(), options.seed
    while spent.total() < options.seconds:
        name = min(pools, key=lambda name: spent[name] / TARGETS[name][2])
        rng, start = random.Random(number := number + 1), time.process_time()
        seed = rng.choice(pools[name])
        with tempfile.TemporaryDirectory() as scratch:
            try:
                outcomes[name][attempt(TARGETS[name][0], seed, rng, Path(scratch, "input"))] += 1
            except (Exception, TooSlow) as error:
                outcomes[name]["failed"] += 1
                frames = traceback.extract_tb(error.__traceback__)
                if (place := tuple(frame[:2] for frame in frames[-3:])) not in places:
                    places.add(place)
                    shutil.move(Path(scratch, "input"), kept := options.keep / f"{name}-{number}")
                    print(kept / seed.name, traceback.format_exc(-4, False)[:2000], flush=True)
        spent[name] += time.process_time() - start
    return outcomes, spent


class TooSlow(BaseException):
    """No handler of errors may swallow it."""


def too_slow(*_):
    raise TooSlow


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--keep", type=Path, default=Path("fuzz-failures"))
    options = parser.parse_args()
    os.environ.setdefault("DLTOOLKIT_THREADS", "1")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, too_slow)
    with tempfile.TemporaryDirectory() as scratch:
        found = [s for path in options.paths or seeds.make(Path(scratch)) for s in seeds.of(path)]
        pools = {
            name: pool
            for name in options.target or TARGETS
            if (pool := [seed for seed in found if seed.kind in TARGETS[name][1]])
        }
        outcomes, spent = fuzz(pools, options)
    for name, counts in outcomes.items():
        print(f"{name:9}{spent[name]:5.0f} s{counts.total():8,} attempts  {dict(counts)}")
    return any(counts["failed"] for counts in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
