"""`dltoolkit.record`, and what the lines and modules of awkward programs come to."""

import gc
import inspect
import json
import sys
import time

import pytest
from support import select

import dltoolkit
from dltoolkit.recording import lines
from dltoolkit.store.notes import Older

torch = pytest.importorskip("torch")

from dltoolkit.recording.pytorch import private, shared  # noqa: E402


def record(folder, step, **options):
    with dltoolkit.record(folder, framework="torch", steps=2, **options) as recording:
        while not recording.done:
            step()
            recording.step()


def line_of(function, text):
    source, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(source) if text in line)


def column(folder, name, operator):
    found = f"SELECT {name} FROM ops WHERE name = 'aten::{operator}' AND step = 3 ORDER BY start_ns"
    return [value for (value,) in select(folder, found)]


def test_generators_exceptions_annotations_and_a_custom_backward(tmp_path):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x * 2

        @staticmethod
        def backward(_, grad):
            return grad.neg()

    def pairs(x):
        while True:
            yield ((yield x.sin()), x.cos())

    def fail(x):
        raise KeyError(x.tan())

    def step():
        x = torch.ones(4, requires_grad=True)
        source = pairs(x)
        next(source), next(source)
        try:
            fail(x)
        except KeyError:
            x.exp()
        with torch.profiler.record_function("mine"):
            y = Twice.apply(x)
            x.log()
        y.sum().backward()

    tracer, callbacks = sys.gettrace(), list(gc.callbacks)
    record(tmp_path, step)
    assert (sys.gettrace(), gc.callbacks) == (tracer, callbacks)
    homes = {"sin": pairs, "cos": pairs, "tan": fail, "exp": step, "log": step, "neg": Twice}
    for operator, home in homes.items():
        assert column(tmp_path, "source_line", operator) == [line_of(home, f".{operator}(")]


def test_an_annotation_ends_with_the_profiler_that_saw_it_begin(tmp_path):
    with dltoolkit.record(tmp_path, framework="torch", steps=2) as recording:
        for _ in range(3):
            with torch.profiler.record_function("epoch"):
                for _ in range(4):
                    torch.ones(4).exp()
                    recording.step()
    # Steps 3 and 4 are timed, and the second epoch begins in step 4 and outlasts them.
    epochs = "SELECT args ->> 'finished', dur_ns > 0 FROM events WHERE name = 'epoch'"
    assert select(tmp_path, epochs) == [(None, True)]


def test_pauses_between_operators_have_their_lines(tmp_path):
    def get_batch():
        time.sleep(0.05)
        return torch.ones(4)

    def step():
        get_batch().exp()
        gc.collect(1)

    record(tmp_path, step)
    longest = "SELECT activity, arg_max(source_line, dur_ns) FROM host_spans GROUP BY activity"
    found = dict(select(tmp_path, longest))
    assert found["input"] == line_of(get_batch, "sleep")
    assert found["gc"] == line_of(step, "collect")
    assert column(tmp_path, "phase", "ones") == ["input"]


def test_a_model_that_is_never_called_whole_and_a_second_one(tmp_path):
    nn = torch.nn
    layers = nn.Sequential(nn.Tanh(), *(nn.Identity() for _ in range(200)))
    model = nn.ModuleDict({"encoder": layers})
    critic = nn.Sequential(nn.Tanh())
    record(tmp_path, lambda: (critic(torch.ones(4)), model["encoder"](torch.ones(4))))
    assert column(tmp_path, "module", "tanh") == ["Sequential.0", "encoder.0"]


def test_a_fused_path_stays(tmp_path):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    with torch.no_grad():
        record(tmp_path, lambda: layer(torch.ones(1, 4, 8)))
    assert column(tmp_path, "source_exact", "_transformer_encoder_layer_fwd") == [True]


def test_a_hot_python_loop_is_known_by_its_function_only(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_MARKS_PER_FUNCTION", 100)

    def spin():
        for _ in range(100):
            pass
        torch.ones(4).exp()

    with dltoolkit.record(tmp_path, framework="torch"):
        spin()
    found = "SELECT source_line, source_exact FROM ops WHERE name = 'aten::exp'"
    assert select(tmp_path, found) == [(line_of(spin, "def"), False)]


def test_a_tracer_that_takes_over_costs_the_lines(tmp_path):
    def step():
        torch.ones(4).exp()
        sys.settrace(None)

    tracer = sys.gettrace()
    record(tmp_path, step)
    sys.settrace(tracer)
    assert column(tmp_path, "source_line", "exp") == [None]


def test_without_the_private_marker_lines_still_come(tmp_path, monkeypatch, capsys):
    def step():
        torch.ones(4).exp()

    monkeypatch.delattr(torch._C._profiler, "_RecordFunctionFast")
    private._find.cache_clear()
    try:
        record(tmp_path, step)
    finally:
        private._find.cache_clear()
    assert capsys.readouterr().err.count("has no torch._C._profiler._RecordFunctionFast") == 1
    assert column(tmp_path, "source_line", "exp") == [line_of(step, "exp")]


def test_a_build_without_kineto_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.profiler, "kineto_available", lambda: False)
    with dltoolkit.record(tmp_path, framework="torch"):
        torch.ones(4).exp()
    assert "built without Kineto" in capsys.readouterr().err


def test_inside_another_profiler_nothing_is_recorded(tmp_path, capsys):
    with torch.profiler.profile() as profile, dltoolkit.record(tmp_path, framework="torch"):
        torch.ones(4).exp()
    assert "aten::exp" in {event.name for event in profile.events()}
    assert "own profiler" in capsys.readouterr().err


def test_a_fault_in_recording_leaves_the_program_running(tmp_path, capsys):
    with dltoolkit.record(tmp_path, framework="torch") as recording:
        (tmp_path / "detail").touch()
        for _ in range(13):
            torch.ones(4).exp()
            recording.step()
    assert "Recording failed" in capsys.readouterr().err
    assert select(tmp_path, "SELECT count(*) FROM steps") == [(5,)]


def test_a_rank_without_a_process_group_is_stated_in_its_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    record(tmp_path, lambda: torch.ones(4), detail="light")
    header = json.loads((tmp_path / "timed.rank1.pt.trace.json").read_text())
    assert header["distributedInfo"] == {"rank": 1, "world_size": 2}


def test_recording_again_keeps_the_earlier_run_apart(tmp_path):
    record(tmp_path, lambda: torch.ones(4).exp())
    record(tmp_path, lambda: torch.ones(4).cos())
    for folder, operator, other in (
        (tmp_path, "cos", "exp"),
        (tmp_path / "earlier/1", "exp", "cos"),
    ):
        assert column(folder, "source_exact", operator) == [True]
        assert column(folder, "name", other) == []


def test_shared_memory_that_is_too_large_to_watch_counts_as_changing(monkeypatch):
    monkeypatch.setattr(shared, "MAX_BYTES", 10)
    older = Older("cpu", 32)
    shared.SharedMemory().watch(torch.from_numpy(torch.ones(8).numpy()), older)
    assert older.changes
