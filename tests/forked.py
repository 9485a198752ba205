"""Record a script as the command does, in a fork of a Python that has already imported torch.

The imports are most of a small recording's time.
"""

import atexit
import multiprocessing
import os
import sys
import textwrap
import traceback
from dataclasses import dataclass
from pathlib import Path

import msgspec

from dltoolkit.recording import launch
from dltoolkit.recording.folder import Folder
from dltoolkit.recording.job import Request
from dltoolkit.recording.settings import Settings

ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
FORKS = multiprocessing.get_context("forkserver")


@dataclass
class Recorded:
    folder: Path
    returncode: int
    stdout: str
    stderr: str

    @property
    def notes(self):
        return msgspec.json.decode((self.folder / "timed.dltoolkit.json").read_bytes())

    @property
    def clock(self):
        return msgspec.json.decode((self.folder / "detail/clock.json").read_bytes())

    @property
    def turns(self):
        """The steps that the clock counted."""
        clock = self.clock
        kinds = [clock["warm_up"], clock["profiled"], clock["tail"], *clock["series"]]
        return sum(count for _, count, _ in kinds)

    def count(self, name):
        """Of the events of this name in the timed steps of a PyTorch trace."""
        events = msgspec.json.decode((self.folder / "timed.pt.trace.json").read_bytes())
        return sum(event.get("name") == name for event in events["traceEvents"])


def record(home, source, *, prelude="", env=None, step=None, stop=False, detail="light", **given):
    """`source` is a script's text or its path. `prelude` runs before the recorder does."""
    script = source if isinstance(source, Path) else "train.py"
    if script is not source:
        (home / script).write_text(textwrap.dedent(source))
    settings = Settings(**{"detail": detail, "max_seconds": 300} | given)
    request = Request(str(home / "out"), settings, step=step, stop=stop, report=False)
    FORKS.set_forkserver_preload(["forked", "torch", "torch._dynamo", "torch._inductor.config"])
    process = FORKS.Process(
        target=_run, args=(home, request, script, prelude, os.environ | (env or {}))
    )
    process.start()
    process.join()
    output = ((home / name).read_text() for name in ("stdout", "stderr"))
    return Recorded(home / "out", process.exitcode, *output)


def _run(home, request, script, prelude, environment):
    os.chdir(home)
    os.environ.update(ONE_THREAD | environment)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    multiprocessing.set_start_method("fork", force=True)
    sys.modules["torch"].set_num_threads(1)
    exec(prelude, {})
    Folder.of_this_process(home / "out").claim()
    sys.argv[1:] = [msgspec.json.encode(request).decode(), str(script)]
    atexit._clear()
    try:
        launch.main()
    except Exception:
        traceback.print_exc()
        sys.exit(1)
    finally:
        atexit._run_exitfuncs()  # A fork ends without them.


_run.__code__ = _run.__code__.replace(co_filename="<forked>")  # It is no part of the script.
