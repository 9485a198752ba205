"""The built-in Polars analysis, on steps whose lengths are set by construction."""

import pytest
from simulator import Simulator
from support import MS, US

import dltoolkit


def test_a_slow_step_is_blamed_on_the_cause_that_grew(tmp_path):
    sim = Simulator()
    for step in range(7):
        with sim.step():
            if step == 3:
                with sim.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                    sim.work(8000)
            sim.kernel_op("aten::mm", 23_000 if step == 5 else 20_000)
            sim.synchronize()
    with dltoolkit.open(sim.write(tmp_path / "trace.json")) as run:
        rows = run.query("step_deviations").select("step", "cause", "extra_ns", "cause_extra_ns")
    slowest, second, *others = rows.rows()
    for row, step, cause, ms in [(slowest, 3, "input", 8), (second, 5, "compute", 3)]:
        assert row[:2] == (step, cause)
        assert row[2:] == pytest.approx((ms * MS, ms * MS), abs=10 * US)
    assert others[-1][1] is None
    assert [row[2] for row in others] == pytest.approx([0] * 5, abs=10 * US)
