"""Simulated programs. A changed program's own step is the truth that a prediction must meet."""

import pytest
from simulator import Simulator
from support import US

import dltoolkit

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def simulate(program, steps=4, sim=None, **options):
    sim = sim or Simulator()
    with sim.frame("train.py(1): main"):
        for number in range(steps):
            with sim.step():
                program(sim, number, **options)
    return sim


def pace_ns(program, gpu=True, **options):
    """The step of a long run, from the simulator's clocks alone."""

    def end_us(steps):
        sim = simulate(program, steps, Simulator(gpu=gpu), **options)
        return max([sim.now, *sim.free.values()])

    return (end_us(24) - end_us(8)) / 16 * US


def opened(folder, program, steps=4, gpu=True, **options):
    sim = simulate(program, steps, Simulator(gpu=gpu), **options)
    return dltoolkit.open(sim.write(folder / "trace.json"))


def near(ns):
    """Predictions leave out the overhead that a profiler would have had."""
    return pytest.approx(ns, rel=0.01, abs=20 * US)


def run_on(sim, op, us, stream=7):
    with sim.op(f"aten::{op}"):
        sim.work(5)
        sim.launch(f"{op}_kernel", us, stream)


def wait_for(sim, stream):
    sim.call("cudaStreamSynchronize", max(sim.free[stream] - sim.now, 0) + 1)


def wait_for_all(sim):
    sim.call("cudaDeviceSynchronize", max(max(sim.free.values()) - sim.now, 0) + 1)


def stream_waits(sim, waiter, awaited, recorded=False):
    mark = sim.call("cudaEventRecord", 1)
    call = sim.call("cudaStreamWaitEvent", 1)
    sim.free[waiter] = max(sim.free[waiter], sim.free[awaited])
    if recorded:
        args = {"correlation": call, "device": 0, "stream": waiter, "wait_on_stream": awaited}
        args["wait_on_cuda_event_record_corr_id"] = mark
        sim.add("cuda_sync", "Stream Wait Event", sim.now - 1, 1, pid=0, tid=waiter, args=args)


def load(sim, us):
    with sim.annotation(LOADER), sim.frame("data.py(5): __getitem__"):
        sim.work(us)
