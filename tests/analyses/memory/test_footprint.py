"""The peak after a change, on made-up snapshots whose peaks `training` states."""

import json
from pathlib import Path

import pytest
from made_up_snapshot import BACKWARD, BUILDING, MB, START_US, Allocator, forward, frame, training
from support import analyze, event, invoke, kernel, launch, rules_of, select, write_trace

import dltoolkit
from dltoolkit.common.errors import QueryError
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules.shared.lowering import with_batch_limit


def job(folder, gpu, capacity):
    events = [event("cpu_op", "aten::mm", 0, 9), launch(1, 1), kernel("gemm", 5, 900, 1)]
    devices = [{"id": 0, "name": "GPU", "totalGlobalMem": capacity}]
    header = {"baseTimeNanoseconds": START_US * 1000, "deviceProperties": devices}
    write_trace(folder / "trace.json", events, **header)
    gpu.save(folder / "memory.pickle")
    return folder


def test_the_peak_moves_as_the_batch_grows(tmp_path):
    with dltoolkit.open(training().save(tmp_path / "snapshot.pickle")) as run:
        peaks = {factor: run.whatif(scale_batch=factor).peak_bytes for factor in (0.5, 1, 2, 10)}
        assert peaks == {0.5: 900 * MB, 1: 900 * MB, 2: 920 * MB, 10: 1600 * MB}
        assert run.whatif(scale_batch=2).fits is None
        assert [run.whatif(scale_batch=n, gpu="t4").fits for n in (100, 200)] == [True, False]
        for factor in (0, -1, float("nan"), float("inf")):
            with pytest.raises(QueryError, match="no factor for the batch"):
                run.whatif(scale_batch=factor)


def test_the_largest_batch_just_fits(tmp_path):
    folder = job(tmp_path, training(), capacity=4600 * MB)  # Tensors can fill 3,800 MB.
    said = json.loads(invoke("whatif", folder, "--scale-batch", "34", "--format", "json").stdout)
    assert (said["peak_bytes"], said["fits"]) == (3760 * MB, True)
    assert said["batch"]["largest_factor"] == pytest.approx((3800 - 700) / 90)
    words = " ".join(invoke("whatif", folder, "--scale-batch", "35").stdout.split())
    assert "does not fit this GPU" in words and "about 34.4 times the recorded one" in words


@pytest.mark.parametrize(("capacity", "words"), [(4600, "about 34 times"), (1500, "no room")])
def test_advice_to_enlarge_the_batch_has_its_limit(tmp_path, capacity, words):
    advice = Finding(title="", detail="", fix="Enlarge the batch.", query="")
    with dltoolkit.open(job(tmp_path, training(), capacity * MB)) as run:
        assert words in with_batch_limit(MeasuredRun(run._catalog), advice).fix


def test_of_autocasts_copies_one_for_each_weight_does_not_grow(tmp_path):
    gpu = Allocator()
    gpu.alloc(100 * MB, BUILDING)
    cast = [frame("??", 0, "at::autocast::cached_cast(c10::ScalarType)"), *forward(3)]
    gpu.free(gpu.alloc(50 * MB, cast), gpu.alloc(50 * MB, cast))
    with dltoolkit.open(gpu.save(tmp_path / "snapshot.pickle")) as run:
        assert run.whatif(scale_batch=3).peak_bytes == 300 * MB


def test_a_real_recording_names_the_modules_to_checkpoint():
    path = Path(__file__).parents[2] / "recorded_runs/transformer.tar.xz"
    subjects = select(path, "SELECT subject FROM memory_savings WHERE change = 'checkpointing'")
    assert subjects == [("encoder.layers.*",)]


def test_a_step_that_failed_has_no_peak_to_scale(tmp_path):
    gpu = training()
    gpu.fail(MB, 0)
    with dltoolkit.open(gpu.save(tmp_path / "snapshot.pickle")) as run:
        prediction = run.whatif(scale_batch=0.5)
    assert (prediction.peak_bytes, prediction.fits) == (None, None)
    assert "ran out of memory before" in prediction.batch.withheld


def test_advice_has_a_size_and_comes_only_when_memory_is_short(tmp_path):
    gpu = training(activation=1000 * MB)  # 3,700 MB.
    report = analyze(job(tmp_path, gpu, capacity=4000 * MB))
    savings = {f.evidence["change"]: f.saving_bytes for f in report.findings if f.saving_bytes}
    # Half of three activations, less a gradient that is now kept and one that is added to it.
    assert savings == {"accumulation": 1300 * MB, "8-bit optimizer": 300 * MB}
    assert "memory-pressure" not in rules_of(analyze(job(tmp_path, gpu, capacity=16_000 * MB)))


def test_fused_attention_saves_the_scores(tmp_path):
    gpu = Allocator()
    scores = gpu.alloc(400 * MB, forward(5, "matmul", "attention"))
    weights = gpu.alloc(400 * MB, forward(6, "softmax", "attention"))
    gpu.free(scores)
    result = gpu.alloc(30 * MB, forward(7, "matmul", "attention"))
    gpu.free(gpu.alloc(400 * MB, BACKWARD), weights, result)
    saved = "SELECT saving_bytes FROM memory_savings WHERE change = 'fused attention'"
    assert select(gpu.save(tmp_path / "snapshot.pickle"), saved) == [(800 * MB,)]
