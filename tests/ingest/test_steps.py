"""Steps in loops without markers, on synthetic programs whose turns are known."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulator import Simulator
from support import MS, ROOT, US, analyze, select

import dltoolkit
from dltoolkit.ingest.link.repeats import Sequence, paused_every

STEPS = "SELECT count(*), min(origin) FROM steps"
STEADY = "SELECT median(dur_ns), avg(dur_ns), min(clock) FROM windows WHERE role = 'steady'"
LAYER = "layer_norm linear gelu linear add layer_norm silu mul add"
PHYSICS = "roll sub mul roll add div sqrt mul add_"


def call(sim, names, us=20):
    for name in names.split():
        sim.work(2)
        sim.kernel_op(f"aten::{name}", 5, us)


def model(sim, layers=4):
    call(sim, "embedding")
    for _ in range(layers):
        call(sim, LAYER)
    call(sim, "layer_norm linear")


def backward(sim, nodes=5):
    for number in range(nodes):
        with sim.backward("MmBackward0", number):
            call(sim, "mm")


def update(sim, name="Adam"):
    with sim.annotation(f"Optimizer.step#{name}.step"):
        call(sim, "_foreach_add_")


def fetch(sim):
    with sim.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
        sim.work(50)


def replay(sim):
    sim.enqueue("kernel", "fused", 100, sim.call("cudaGraphLaunch", 10))


def inference(sim, turn):
    model(sim)


def identical_layers(sim, turn):
    sim.work(3)  # Leaving the inner loop, and entering it again.
    for _ in range(4):
        call(sim, LAYER)


def layers_of_other_shapes(sim, turn):
    for width in (64, 128, 256):
        for name in LAYER.split():
            with sim.span("cpu_op", f"aten::{name}", {"Input Dims": [[8, width]]}):
                sim.work(20)


def no_call_occurs_once(sim, turn):
    call(sim, "linear relu linear relu linear", us=100)


def first_turn_sets_up(sim, turn):
    call(sim, "randn zeros to linspace" if turn == 0 else "")
    call(sim, PHYSICS)


def logs_now_and_then(sim, turn):
    call(sim, PHYSICS)
    call(sim, "sum item" if turn % 4 == 0 else "")


def inner_solver_varies(sim, turn):
    call(sim, "clone zeros_like norm")
    for _ in range(3 + turn * 7 % 9):
        call(sim, "mv dot div mul add_ sub_ dot div item")
    call(sim, "copy_")


def by_hand_update(sim, turn):
    call(sim, "mm relu sum")
    backward(sim)
    call(sim, "sub_")


def graph(sim, turn):
    call(sim, "copy_")
    replay(sim)


def compiled(sim, turn):
    if turn == 0:
        with sim.annotation("entire_frame_compile"):
            call(sim, "empty linear empty view", us=5000)
    with sim.op("Torch-Compiled Region: 0/0"):
        sim.launch("triton_poi_fused_0", 5, call_us=60)


def annotated_and_unlike(sim, turn):
    with sim.annotation(f"iteration {turn}"):
        call(sim, f"op{turn} " * (turn + 1))


def two_adams(sim, turn):
    for nodes in (9, 10):
        model(sim)
        call(sim, "abs " * (turn % 3))
        backward(sim, nodes)
        update(sim)


def validates_now_and_then(sim, turn):
    model(sim, 1)
    backward(sim)
    update(sim)
    for _ in range(2 * (turn % 3 == 0)):
        model(sim, 1)


def five_critics(sim, turn):
    for name in [*["RMSprop"] * 5, "Adam"]:
        call(sim, "mm")
        update(sim, name)


def twins_after_a_fetch(sim, turn):
    fetch(sim)
    for _ in range(2):
        model(sim)
        update(sim)


def accumulation(sim, turn):
    for _ in range(3):
        fetch(sim)
        model(sim, 1)
    update(sim)


def loader_is_ahead(sim, turn):
    if turn == 0:
        fetch(sim)
        call(sim, "to")
    fetch(sim)
    model(sim)


def played(path, body, turns, gpu_only=False):
    sim = Simulator()
    for turn in range(turns):
        body(sim, turn)
    sim.synchronize()
    if gpu_only:
        sim.events = [event for event in sim.events if event["cat"] != "cpu_op"]
    return sim.write(path / "t.json")


@pytest.mark.parametrize(
    ("body", "turns", "origin"),
    [
        (inference, 2, "weights"),
        (identical_layers, 6, "repetition"),
        (layers_of_other_shapes, 2, "repetition"),
        (no_call_occurs_once, 6, "repetition"),
        (first_turn_sets_up, 6, "repetition"),
        (logs_now_and_then, 12, "repetition"),
        (inner_solver_varies, 6, "repetition"),
        (by_hand_update, 3, "backward"),
        (graph, 6, "graph"),
        (compiled, 3, "compiled"),
        (annotated_and_unlike, 4, "annotation"),
        (two_adams, 2, "optimizer"),
        (validates_now_and_then, 9, "optimizer"),
        (five_critics, 3, "optimizer"),
        (twins_after_a_fetch, 3, "optimizer"),
        (accumulation, 3, "optimizer"),
        (loader_is_ahead, 3, "loader"),
    ],
)
def test_a_step_is_a_turn_of_the_outermost_loop(tmp_path, body, turns, origin):
    assert select(played(tmp_path, body, turns), STEPS) == [(turns, origin)]


@settings(max_examples=200)
@given(st.lists(st.integers(0, 3), min_size=4, max_size=30), st.integers(2, 9), st.integers(0, 3))
def test_any_block_is_found_however_often_it_repeats(block, turns, set_up):
    """Parts of a block that hold the same values, in whatever order, are turns too."""
    values = np.array([*range(4, 4 + set_up), *block * turns])
    starts = set(range(set_up, len(values) + 1, len(block)))
    repeats = Sequence(values, np.zeros(8, bool)).repeats()
    assert any(starts <= set(repeat.edges.tolist()) for repeat in repeats)


def test_pauses_that_vary_by_chance_seldom_show_an_outer_loop():
    pauses = np.random.default_rng(0).lognormal(8, 0.3, (500, 24)).astype(int)
    assert np.mean([paused_every(each) > 1 for each in pauses]) < 0.02


def test_without_operators_the_kernels_tell_the_turns(tmp_path):
    assert select(played(tmp_path, inference, 3, gpu_only=True), STEPS)[0][0] == 3


def one_pass(sim, turn):
    model(sim, 12)


def one_pass_of_a_module(sim, turn):
    with sim.frame("nn.Module: Encoder_0"):
        for _ in range(12):
            call(sim, LAYER)


def one_pass_compiled_by_layer(sim, turn):
    call(sim, "embedding")
    for _ in range(12):
        with sim.op("Torch-Compiled Region: 0/0"):
            call(sim, "mm mm")


def loop_over_elements(sim, turn):
    for _ in range(200):
        call(sim, "select add_")


def one_pass_of_a_loader_that_is_ahead(sim, turn):
    fetch(sim)
    call(sim, "to to")
    fetch(sim)
    model(sim)
    backward(sim)
    update(sim)


def one_update(sim, turn):
    with sim.annotation("Optimizer.step#Own.step"):
        for _ in range(12):
            call(sim, PHYSICS)


@pytest.mark.parametrize(
    "body",
    [
        one_pass,
        one_pass_of_a_module,
        one_pass_compiled_by_layer,
        loop_over_elements,
        one_pass_of_a_loader_that_is_ahead,
        one_update,
    ],
)
def test_layers_and_elements_are_not_steps(tmp_path, body):
    assert select(played(tmp_path, body, 1), STEPS) == [(0, None)]


def test_python_between_turns_is_in_every_step(tmp_path):
    def body(sim, turn):
        sim.work(10_000)
        call(sim, PHYSICS)

    steps = select(played(tmp_path, body, 4), "SELECT dur_ns FROM steps")
    assert steps == [((10_000 + 9 * 22) * US,)] * 3


def test_an_ambiguous_step_is_said_to_be_and_can_be_named(tmp_path):
    path = played(tmp_path, lambda sim, _: [call(sim, LAYER) for _ in range(4)], 3)
    report = analyze(path)
    assert report.steps == 12
    assert "--step-count" in report.warnings[0]
    for options, steps in [
        ({"step_count": 3}, 3),
        ({"step_count": 1}, 1),
        ({"step": "gelu"}, 12),
        ({"step": "aten::layer_*", "step_count": 3}, 3),
    ]:
        with dltoolkit.open(path, **options) as run:
            assert run.sql(STEPS).rows() == [(steps, "named")]
    with pytest.raises(dltoolkit.TraceError, match=r"(?s)called 'train'.*aten::gelu \(12 times\)"):
        dltoolkit.open(path, step="train")
    with pytest.raises(dltoolkit.TraceError, match="nothing in it repeats 5 times"):
        dltoolkit.open(path, step_count=5)


def test_a_named_function_overrules_the_markers(tmp_path):
    sim = Simulator(gpu=False)
    with sim.step():
        for _ in range(3):
            with sim.frame("model.py(7): advance"):
                sim.cpu_op("aten::mm", 1000)
    with dltoolkit.open(sim.write(tmp_path / "t.json"), step="advance") as run:
        assert run.sql("SELECT dur_ns FROM steps").rows() == [(MS,)] * 3


@pytest.mark.parametrize("unrecorded", [0, 1])
@pytest.mark.parametrize("host_ms", [5, 25, 42, 45])
def test_the_device_sets_the_pace_when_the_host_runs_ahead(tmp_path, host_ms, unrecorded):
    """50 ms of kernels a step. The device may still have an earlier step's to work off."""
    sim = Simulator()
    for step in range(unrecorded + 5):
        if step == unrecorded:
            sim.events = [e for e in sim.events if e["cat"] == "kernel" and e["ts"] >= sim.now]
        with sim.step():
            for _ in range(10):
                sim.kernel_op("aten::mm", 5000, host_us=100 * host_ms)
    sim.synchronize()
    assert select(sim.write(tmp_path / "t.json"), STEADY) == [(50 * MS, 50 * MS, "device")]


@pytest.mark.parametrize(("kernel_us", "step_ms"), [(5000, 4.4 + 50), (4000, 44)])
def test_a_lone_step_lasts_until_its_work_ends_if_that_takes_longer(tmp_path, kernel_us, step_ms):
    sim = Simulator()
    with sim.step():
        for _ in range(10):
            sim.kernel_op("aten::mm", kernel_us, host_us=4400)
    sim.synchronize()
    ((step_ns, _, _),) = select(sim.write(tmp_path / "t.json"), STEADY)
    assert step_ns == pytest.approx(step_ms * MS, rel=0.01)


def test_a_device_that_trails_by_the_same_does_not_set_the_pace(tmp_path):
    sim = Simulator()
    for _ in range(5):
        with sim.step():
            sim.work(40_000)
            sim.kernel_op("aten::mm", 30_000, host_us=10_000)
    assert select(sim.write(tmp_path / "t.json"), STEADY) == [(50 * MS, 50 * MS, "host")]


def test_only_whole_steps_count_when_kernel_records_stop():
    report = analyze(ROOT / "tests/ingest/reported/kernel_records_stop_after_two_steps.json")
    assert (report.step_ns, report.basis) == (10 * MS, "device")
    assert report.breakdown[0].per_step_ns == 4 * 2300 * US
    assert "11 of 12 steps are left out" in report.warnings[0]


def test_a_kernel_of_impossible_length_spoils_only_the_steps_that_it_reaches(tmp_path):
    sim = Simulator()
    for _ in range(6):
        with sim.step():
            for _ in range(2):
                sim.kernel_op("aten::mm", 4000, host_us=5000)
    [event for event in sim.events if event["cat"] == "kernel"][2]["dur"] = 19_000
    roles = select(sim.write(tmp_path / "t.json"), "SELECT role, dur_ns FROM windows")
    expected = "steady partial partial partial steady steady"
    assert roles == [(role, 10 * MS) for role in expected.split()]


def test_the_steps_of_real_gpu_runs(corpus):
    runs = json.loads((corpus / "gpu_runs/expected.json").read_text())["runs"]
    for name in ("blocks_eager", "blocks_graphs", "item_per_layer", "tiny_ops_eager", "sum_on_gpu"):
        count = "(SELECT nullif(count(*), 0) FROM steps) AS count"
        [(steps, step_ns)] = select(
            corpus / f"gpu_runs/{name}.json.gz", f"SELECT {count}, median_ns FROM rank_pace"
        )
        assert steps == runs[name]["steps"], name
        assert not steps or step_ns == pytest.approx(runs[name]["step_ms"] * MS, rel=0.05), name
