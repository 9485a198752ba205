"""The reports of public GPU runs, against their model-labelled answers and their raw events."""

import runpy
import statistics

import pytest
from support import ROOT


@pytest.fixture(scope="module")
def measured(corpus):
    return runpy.run_path(str(ROOT / "benchmarks/gpu_runs.py"))["measure"](corpus / "gpu_runs")


def test_each_has_an_accepted_cause_first_and_its_step(measured):
    scores, _ = measured
    assert len(scores) == 28
    assert [s.name for s in scores if not (s.has_cause and s.has_step)] == []


def test_savings_are_near_the_real_gains(measured):
    scores, gains = measured
    assert statistics.median(abs(gain.share_error) for gain in gains) <= 0.15
    for report in (score.report for score in scores):
        assert all((f.saving_ns or 0) <= report.mean_step_ns for f in report.findings)


@pytest.mark.parametrize(
    ("name", "said", "unsaid"),
    [
        ("lm_fp32_graphs", "62% is float32 matrix products", "healthy"),
        ("resnet50_infer_4090", "aten::batch_norm, aten::relu_ and aten::add_", "healthy"),
        ("gemm_add_bf16_h100", "healthy", "float32"),
        ("matmul_cold", "one-time start-up", "CPU operators"),
        ("switch_moe_cold", "set_float32_matmul_precision", "unrecorded kernels"),
        ("blocks_graphs", "busy", "CPU operators"),
        ("split_stack_variants", "64 kernels", "unrecorded"),
        ("sum_copy_each", "4,096 calls", "non_blocking"),
        ("sum_copy_once", "Python loop", "next kernel"),
        ("streams_blocking", "419 MB to the GPU", "839 MB"),
        ("streams_non_blocking", "tensor.pin_memory()", "DataLoader"),
        ("tiny_ops_graph", "add kernel", "reduce-overhead"),
    ],
)
def test_a_report_says_what_its_events_show(measured, name, said, unsaid):
    (report,) = (score.report for score in measured[0] if score.name == name)
    text = " ".join(str(report).split())
    assert said in text
    assert unsaid not in text
