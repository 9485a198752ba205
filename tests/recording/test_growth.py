"""A profiler's records must not fill the memory, however many operators a step has."""

import pytest

from dltoolkit.recording import resident

GB = 1 << 30
SOLVER = """
import time, torch
class Solve(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    @staticmethod
    def backward(_, gradient):
        with torch.enable_grad():
            for _ in range(turns):
                w.exp()
        time.sleep(pause)
        return gradient.cos()
w = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([w])
for step in range({steps}):
    turns, pause = {turns}, {pause}
    Solve.apply(w).sum().backward()
    optimizer.step()
print(w.grad.item())
"""


def test_the_opening_keeps_to_its_cap_inside_a_backward_pass(quick):
    prelude = "from dltoolkit.recording.pytorch import backend; backend.MAX_OPENING_NODES = 100"
    done = quick(SOLVER.format(steps=1, turns=5000, pause=0), prelude=prelude, detail="full")
    assert 90 < done.count("aten::exp") < 110
    assert "its number of operators" in done.notes["warnings"][0]
    assert float(done.stdout) == pytest.approx(0.5403, abs=1e-4)


def test_steps_that_fill_the_profiler_are_timed_once_and_their_lines_only_counted(quick):
    prelude = """
from dltoolkit.recording import stages
from dltoolkit.recording.pytorch import backend
backend.MAX_GROWTH_BYTES, stages.HUGE_STEP_BYTES, stages.VAST_STEP_BYTES = -1 << 40, 100, 400
"""
    notes = quick(SOLVER.format(steps=15, turns=3, pause=0), prelude=prelude, detail="full").notes
    assert notes["trace"]["steps"] == [3] and notes["execution_trace"] is None
    assert len(notes["warnings"]) == 1 and "a million operators" in notes["warnings"][0]
    assert notes["account"]["steps"] == 1


def test_a_step_that_outgrows_the_memory_is_left_out(quick):
    prelude = """
import sys
from dltoolkit.recording.resident import Growth
Growth.is_too_much = lambda *_: getattr(sys.modules["__main__"], "pause", 0)
"""
    done = quick(SOLVER.format(steps=15, turns=3, pause="2 * (step == 5)"), prelude=prelude)
    assert done.stderr.count("more operators than the memory has room for") == 1
    assert (done.notes["trace"]["steps"], done.count("aten::cos")) == ([3, 4], 2)


@pytest.mark.parametrize(
    ("limit", "before", "during", "stops_at"),
    [
        (8, [1], [1.3, 1.6, 1.9, 2.2, 2.5], 2.2),  # A seventh of the 7 that are free.
        (64, [1], [1.3, 1.6, 1.9, 2.2, 2.6], 2.6),
        (8, [1], [4, 4, 4, 4, 4], None),  # One large array.
        (64, [1, 9, 1], [2, 4, 6, 8, 9], None),  # The activations of a long step.
    ],
)
def test_only_steady_growth_beyond_the_programs_own_stops_a_profiler(
    monkeypatch, limit, before, during, stops_at
):
    sizes = iter(before + during)
    monkeypatch.setattr(resident, "resident_bytes", lambda: round(next(sizes) * GB))
    monkeypatch.setattr(resident.os, "sysconf", lambda _: 1 << 20)
    monkeypatch.setattr(resident, "memory_limits", lambda: [limit * GB])
    growth = resident.Growth()
    assert not any(growth.is_too_much(False) for _ in before)
    assert next((size for size in during if growth.is_too_much(True)), None) == stops_at


def test_a_cap_that_is_reached_while_compiling_leaves_no_tracer_behind(quick):
    source = """
        import sys, time, torch
        def slowly(graph, _):
            time.sleep(2)
            return graph
        advance = torch.compile(lambda x: x.sin(), backend=slowly)
        optimizer = torch.optim.SGD([w := torch.ones(3, requires_grad=True)])
        for _ in range(15):
            advance(w).sum().backward()
            optimizer.step()
        print(sys.gettrace())
        """
    done = quick(source, max_seconds=1, detail="full")
    assert (done.stdout, done.notes["detail"]["steps"]) == ("None\n", [11, 12])


def test_the_search_for_a_loop_leaves_no_tracer_behind_once_a_training_begins(quick):
    source = """
        import sys, time, torch
        def fit(w):
            time.sleep(2)
            optimizer = torch.optim.SGD([w])
            for _ in range(15):
                optimizer.step()
            print(sys.gettrace())
        for size in [3]:
            fit(torch.ones(size))
        """
    done = quick(source, max_seconds=0.5)
    assert (done.stdout, done.notes["trace"]["steps"]) == ("None\n", [3, 4, 5, 6, 7])
