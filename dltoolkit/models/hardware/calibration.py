"""Measure what this machine's CPU can do, in a process of its own."""

import subprocess
import sys
from functools import cache
from os import environ
from pathlib import Path

import msgspec

from dltoolkit.common.errors import DLToolkitError, reason
from dltoolkit.models.hardware.device import Device

TIMEOUT_SECONDS = 20

_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "BLIS")


@cache
def calibrate(threads: int) -> Device:
    """Another process leaves this one's thread pools, memory and random numbers alone."""
    script = Path(__file__).with_name("probe.py")
    limits = {f"{library}_NUM_THREADS": "1" for library in _LIBRARIES}  # The probe has its own.
    try:
        output = subprocess.run(
            [sys.executable, "-P", str(script), str(threads)],
            env=environ | limits,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            check=True,
        ).stdout
        return msgspec.json.decode(output.strip().rpartition(b"\n")[2], type=Device)
    except (OSError, subprocess.SubprocessError, msgspec.MsgspecError) as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
        cause = said.rpartition("\n")[2] or reason(error)
        raise DLToolkitError(f"The CPU could not be calibrated: {cause}") from error
