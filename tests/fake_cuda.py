"""Make torch claim to be a CUDA build with two GPUs, and note what would have reached the driver.

Only Python's entry points are faked: tensors stay on the CPU, and so does the real profiler. This
proves the order of calls, and not that kernels arrive.
"""

import json
import linecache
import os
import sys
import time
import types
from pathlib import Path

import torch

LOG = "cuda.jsonl"
state = types.SimpleNamespace(started=False, capturing=False, current=0, holding=0)


def calls(home):
    return [json.loads(line) for line in (Path(home) / LOG).read_text().splitlines()]


def note(name, **more):
    visible = os.getenv("CUDA_VISIBLE_DEVICES")
    with open(LOG, "a") as file:
        print(json.dumps({"name": name, "visible": visible, **more}), file=file)


class Graph:
    def capture_begin(self):
        state.capturing = True

    def capture_end(self):
        state.capturing = False

    def replay(self):
        torch.ones(4).exp()


def synchronize(device=None):
    note("synchronize", device=state.current if device is None else device)
    if state.capturing:
        raise RuntimeError("operation not permitted when stream is capturing")


def choose(device):
    previous, state.current = state.current, device
    return previous


def fake(owner, name, answer, reaches_driver=True):
    real = getattr(owner, name)

    def call(*args, **kwargs):
        module = sys._getframe(1).f_globals.get("__name__", "")
        if module.startswith("torch.") and "profiler" not in module:  # It would use the device.
            return real(*args, **kwargs)
        if reaches_driver:
            note(name)
        return answer(*args)

    setattr(owner, name, call)


def install(holding=0, complaint="", export_seconds=0):
    """Device `holding` has the script's memory. Preparing a profiler logs the `complaint`."""
    cpu, cuda = torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA
    torch.version.cuda = "12.8"
    # The recorder would take this file for the user's, and its mention of visible devices too.
    linecache.cache[__file__] = (0, None, [], __file__)
    fake(torch.cuda, "is_initialized", lambda: state.started, reaches_driver=False)
    fake(torch.cuda, "memory_reserved", lambda n: (n == holding) << 20, reaches_driver=False)
    fake(torch.cuda, "init", lambda: setattr(state, "started", True))
    fake(torch.cuda, "is_available", lambda: True)
    fake(torch.cuda, "device_count", lambda: 2)
    fake(torch.cuda, "is_current_stream_capturing", lambda: state.capturing)
    fake(torch.cuda, "synchronize", synchronize, reaches_driver=False)
    for owner in (torch.autograd, torch.autograd.profiler):
        fake(owner, "_supported_activities", lambda: {cpu, cuda})
    torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = choose
    torch.cuda.CUDAGraph = Graph

    for name in ("_prepare_profiler", "_enable_profiler"):
        real = getattr(torch.autograd.profiler, name)

        def entry(config, activities, *args, real=real, name=name, **kwargs):
            note(name, cuda=cuda in activities, level=os.getenv("KINETO_LOG_LEVEL"))
            os.write(2, complaint.encode())
            return real(config, {cpu}, *args, **kwargs)

        setattr(torch.autograd.profiler, name, entry)

    export = torch.profiler.profile.export_chrome_trace

    def slow_export(*args):
        time.sleep(export_seconds)
        return export(*args)

    torch.profiler.profile.export_chrome_trace = slow_export
