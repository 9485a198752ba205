"""Record the programs of `validate.py`, and time them without a profiler.

A framework is imported once, and each run of a program is a fork of that process.
"""

import ast
import atexit
import importlib
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
from validation_cases import Case

from dltoolkit.models.hardware.calibration import calibrate
from dltoolkit.recording import launch
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.job import Request
from dltoolkit.recording.settings import Settings

FIRST, LAST = Settings.warmup, Settings.warmup + Settings.steps  # The steps that are recorded.
LIMIT_SECONDS = 600
IMPORTS = {"torch": ("torch", "torch._dynamo"), "jax": ("jax", "jax.numpy", "jax.scipy.linalg")}

_FORK = multiprocessing.get_context("fork")


def measure(cases: list[Case], folder: Path, rounds: int) -> None:
    """Give each case a folder with the recording `run`, and `times.json` if it has a fix."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", JAX_PLATFORMS="cpu")
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    for framework in IMPORTS:
        if mine := [case for case in cases if case.framework == framework]:
            server = _FORK.Process(target=_serve, args=(framework, mine, folder, rounds))
            server.start()
            server.join()


def _serve(framework: str, cases: list[Case], folder: Path, rounds: int) -> None:
    if framework == "jax":  # XLA starts a thread for each core that it may use.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for module in IMPORTS[framework]:
        importlib.import_module(module)
    calibrate(1)  # The recordings then share its result.
    for case in cases:
        began, others, home = time.monotonic(), _others_seconds(), folder / case.name
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        try:
            _on_each_rank(case, home, _record)
            if case.rule:
                times = [[_timed(case, home, f) for f in (False, True)] for _ in range(rounds)]
                (home / "times.json").write_text(json.dumps(times))
        except ChildProcessError as error:
            print(error, file=sys.stderr)
        took = time.monotonic() - began
        cores = max(_others_seconds() - others, 0) / took
        print(f"{case.name}: {took:.1f} s, beside {cores:.1f} cores of other work", file=sys.stderr)


def _others_seconds() -> float:
    """The machine's CPU time so far, less that of this process and its children."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def _on_each_rank(case: Case, home: Path, job: Callable[..., None], *arguments: object) -> None:
    def run(rank: int, rendezvous: str) -> None:
        with open(home / "output.txt", "a") as output:
            for stream in (1, 2):
                os.dup2(output.fileno(), stream)
        if case.ranks > 1:
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(case.ranks), RENDEZVOUS=rendezvous)
        job(case, home, *arguments)

    with tempfile.TemporaryDirectory() as scratch:
        address = f"file://{scratch}/store"
        ranks = [_FORK.Process(target=run, args=(n, address)) for n in range(case.ranks)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(LIMIT_SECONDS)
            process.kill()
    if any(process.exitcode != 0 for process in ranks):
        raise ChildProcessError(f"{case.name} failed: see {home / 'output.txt'}")


def _record(case: Case, home: Path) -> None:
    """As `dltoolkit record --stop` does, with its default settings."""
    request = Request(str(home / "run"), Settings(), step=case.step, stop=True, report=False)
    if case.compiles:  # The compiler reads its settings on import, so this takes a new process.
        launch.launch(request, str(case.script), [])
    Folder.of_this_process(home / "run").claim()
    sys.argv[1:] = [msgspec.json.encode(request).decode(), str(case.script)]
    try:
        launch.main()
    finally:
        atexit._run_exitfuncs()  # A fork ends without them.


def _timed(case: Case, home: Path, fixed: bool) -> int:
    _on_each_rank(case, home, _time, fixed)
    return int((home / "step_ns").read_text())


def _time(case: Case, home: Path, fixed: bool) -> None:
    """Read the clock as each turn of the script's last loop begins. No recorder takes part."""
    stamps: list[int] = []

    def tick() -> None:
        stamps.append(time.perf_counter_ns())
        if len(stamps) > LAST:
            if os.getenv("RANK", "0") == "0" or case.ranks == 1:
                (home / "step_ns").write_text(str((stamps[LAST] - stamps[FIRST]) // (LAST - FIRST)))
            sys.exit()

    tree = ast.parse(case.script.read_text())
    loops = [node for node in ast.walk(tree) if isinstance(node, ast.For)]
    max(loops, key=lambda loop: loop.lineno).body.insert(0, ast.parse("_tick()").body[0])
    sys.argv[:] = [str(case.script), *["--fixed"] * fixed]
    exec(compile(tree, case.script, "exec"), {"__name__": "__main__", "_tick": tick})
    raise RuntimeError(f"{case.script} makes {LAST} steps or fewer")
