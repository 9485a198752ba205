"""Have the user's `nsys` export a report, whose format is private."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from dltoolkit.common.errors import reason
from dltoolkit.ingest.stage import Stage

# An export takes a few seconds for each megabyte. This only ends one that is stuck.
LEAST_SECONDS, SECONDS_PER_MB = 300, 60

_PROGRESS = re.compile(r"\[=*\d+% *\]")
_EXPORT = ("export", "--type", "sqlite")


def find_nsys() -> str | None:
    """On PATH, in a CUDA toolkit, or where conda-forge's `nsight-compute` keeps it."""
    folders = [Path(home, "bin") for home in [os.getenv("CUDA_HOME")] if home]
    for prefix in filter(None, (os.getenv("CONDA_PREFIX"), sys.prefix)):
        folders += sorted(Path(prefix).glob("nsight-compute-*/host/target-*"), reverse=True)
    places = (None, *map(str, folders))
    return next(filter(None, (shutil.which("nsys", path=place) for place in places)), None)


def to_sqlite(report: Path, stage: Stage) -> Path:
    """The export holds the job's environment, so it lasts only until its tables are made."""
    if not (nsys := find_nsys()):
        command = shlex.join(["nsys", *_EXPORT, Path(stage.label).name])
        raise stage.refusal(
            "is an Nsight Systems report, which only NVIDIA's nsys can open, and nsys is not on "
            f"PATH. Load its module, or run `{command}` on the machine that recorded it, and "
            "analyze the .sqlite file. That needs no GPU."
        )
    export = stage.scratch_file(".sqlite")
    if report.suffix not in (".nsys-rep", ".qdrep"):  # It goes by the name.
        report = Path(shutil.copyfile(report, stage.scratch_file(".nsys-rep")))
    seconds = LEAST_SECONDS + SECONDS_PER_MB * (report.stat().st_size >> 20)
    try:
        done = subprocess.run(
            [nsys, *_EXPORT, "--output", export, report],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise stage.refusal(f"{nsys} did not export it within {seconds:,} seconds.") from None
    except OSError as error:
        raise stage.refusal(f"{nsys} cannot be run: {reason(error)}.") from error
    if done.returncode or not export.is_file():
        said = (
            " ".join(_PROGRESS.sub("", done.stderr).split())[:300].rstrip(".")
            or f"status {done.returncode}"
        )
        raise stage.refusal(
            f"{nsys} could not export it ({said}). The report is cut off or damaged, or was "
            "recorded by a newer Nsight Systems than this one."
        )
    return export
