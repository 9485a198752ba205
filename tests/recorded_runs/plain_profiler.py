"""Runs a workload under PyTorch's own profiler: plain_profiler.py FOLDER SCRIPT [ARGUMENTS].

A step ends where the script's `step` returns. The script's clock times the first steps, and the
next three are profiled with shapes, stacks and memory.
"""

import itertools
import json
import sys
import time
from pathlib import Path

from torch import profiler

UNPROFILED, PROFILED = 7, 3

folder, script = Path(sys.argv[1]), Path(sys.argv[2])
sys.argv = sys.argv[2:]
folder.mkdir()
ends_ns = []
profile = profiler.profile(
    schedule=profiler.schedule(wait=UNPROFILED, warmup=1, active=PROFILED, repeat=1),
    on_trace_ready=lambda done: done.export_chrome_trace(str(folder / "plain.pt.trace.json")),
    record_shapes=True,
    with_stack=True,
    profile_memory=True,
)


class Names(dict):
    """The script's globals, which mark the end of each call of its `step`."""

    def __setitem__(self, name, value):
        def marked(*arguments):
            value(*arguments)
            ends_ns.append(time.perf_counter_ns())
            profile.step()

        super().__setitem__(name, marked if name == "step" else value)


with profile:
    exec(compile(script.read_text(), script.absolute(), "exec"), Names(__name__="__main__"))
steps_ns = [end - start for start, end in itertools.pairwise(ends_ns[2:UNPROFILED])]
(folder / "clock.txt").write_text(json.dumps({"unprofiled_steps_ns": steps_ns}))
