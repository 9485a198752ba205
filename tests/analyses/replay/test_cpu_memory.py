"""What a CPU's heap does to predictions."""

import pytest
from analyses.replay.programs import near, opened, simulate
from simulator import Simulator
from support import MS, US

import dltoolkit
from dltoolkit.analyses.replay.changes import Scale
from dltoolkit.analyses.replay.replay import QUICK, Replay


@pytest.mark.parametrize(
    ("frees", "python_us", "gain_us"),
    [(False, 1000, 10_000), (True, 1000, 11_000), (True, 20_000, 13_000)],
)
def test_only_a_short_pause_goes_with_its_operator(tmp_path, frees, python_us, gain_us):
    def program(sim, _):
        sim.cpu_op("aten::mul", 10_000)
        sim.work(python_us)
        sim.cpu_op("aten::mm", 5000)
        sim.work(1000)

    calls = f"SELECT *, 0 AS remains, {frees} AS frees FROM ops WHERE name = 'aten::mul'"
    select = f"SELECT trace_id, event_id, remains, frees FROM ({calls})"
    with opened(tmp_path, program, gpu=False) as run:
        replay = Replay(run._catalog, run.run_ids[0], QUICK)
        assert replay.gain(Scale(select)).ns == near(gain_us * US)


def test_a_few_long_operators_are_not_slowed_by_the_profiler(tmp_path):
    sim = Simulator(gpu=False)
    sim.header["recording"] = {"unprofiled_step_ns": 25 * MS}

    def program(sim, _):
        sim.cpu_op("aten::mul", 40_000)
        sim.cpu_op("aten::mm", 10_000)

    with dltoolkit.open(simulate(program, sim=sim).write(tmp_path / "trace.json")) as run:
        assert run.whatif(remove=["mul"]).saving_ns == near(40 * MS)
