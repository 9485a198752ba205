"""Record a small job on this machine's device, and check what arrives."""

import importlib.util
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dltoolkit.api import opening
from dltoolkit.common.errors import DLToolkitError
from dltoolkit.common.version import __version__
from dltoolkit.common.wording import count, duration
from dltoolkit.recording.examination import JOBS, MARK
from dltoolkit.recording.patching import python_running

TIMEOUT_SECONDS = 600
PACE_RATIO = 1.25

_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "JAX_PLATFORMS"),
    *("KINETO_CONFIG", "KINETO_LOG_LEVEL", "KINETO_USE_DAEMON", "TEARDOWN_CUPTI", "LD_PRELOAD"),
)
# The job is one process, also inside a step of Slurm or under torchrun.
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


@dataclass(frozen=True)
class Check:
    subject: str
    passed: bool | None  # None for a fact.
    text: str


def machine() -> list[Check]:
    facts = {"dltoolkit": __version__, "Python": platform.python_version()}
    facts["system"] = platform.platform()
    if (driver := Path("/proc/driver/nvidia/version")).exists():
        facts["driver"] = driver.read_text().partition("\n")[0]
    facts |= {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    return [Check(name, None, text) for name, text in facts.items()]


def installed() -> list[str]:
    return [name for name in JOBS if importlib.util.find_spec(name)]


def examine(framework: str) -> Iterator[Check]:
    with tempfile.TemporaryDirectory(prefix="dltoolkit-") as scratch:
        Path(scratch, "job.py").write_text(JOBS[framework])
        record = [*python_running("cli"), "record", "-o", "run", "--no-report", "job.py"]
        try:
            done = subprocess.run(
                [sys.executable, *record],
                cwd=scratch,
                env={name: value for name, value in os.environ.items() if name not in _RANKS},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            yield Check("job", False, f"It did not end within {TIMEOUT_SECONDS} seconds.")
            return
        said = [line for line in done.stderr.splitlines() if line.strip()]
        if done.returncode:
            yield Check("job", False, f"It ended with status {done.returncode}.")
        else:
            own = json.loads(done.stdout.strip().rpartition("\n")[2])
            yield from (Check(name, None, str(value)) for name, value in own["facts"].items())
            try:
                yield from _checks(Path(scratch), JOBS[framework], own)
            except DLToolkitError as error:
                yield Check("recording", False, str(error))
        yield from (Check("log", None, x) for x in said[-20:] if "dltoolkit: Recorded" not in x)


def _checks(scratch: Path, source: str, own: dict[str, Any]) -> Iterator[Check]:
    opening.ingest_into(scratch / "run", scratch / "store")  # It has no place in the user's cache.
    with opening.open(scratch / "store") as run:
        report = run.analyze()
        launched = "SELECT count(*), count(launch_id) FROM kernels WHERE step IS NOT NULL"
        kernels, linked = run.sql(launched).row(0)
    yield Check("steps", report.steps > 0, count(report.steps, "step") + " profiled")
    if own["on_gpu"]:
        text = f"{count(kernels, 'kernel')}, {linked} of them tied to a launch"
        yield Check("kernels", kernels > 0 and linked == kernels, text)
    else:
        yield Check("kernels", None, "not checked, as it found no GPU. Run this on a GPU node too.")

    marked = next(n for n, text in enumerate(source.splitlines(), 1) if MARK in text)
    lines = {spot.source.line for spot in report.hotspots if spot.source and spot.source.exact}
    text = f"line {marked} was {'' if marked in lines else 'not '}found among the costliest work"
    yield Check("lines", marked in lines, text)

    low_ns, high_ns = min(own["steps_ns"]), statistics.mean(own["steps_ns"])
    is_near = low_ns / PACE_RATIO <= report.step_ns <= high_ns * PACE_RATIO
    text = f"{duration(report.step_ns)} a step, and {duration(high_ns)} by the job's own timer"
    yield Check("pace", is_near and report.job is not None, text)
    yield from (Check("warning", None, warning) for warning in report.warnings)
