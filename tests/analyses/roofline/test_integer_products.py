"""Integer products on synthetic CPUs of many speeds."""

import pytest
from support import US, analyze, event, write_trace

LONG, INT = "long int", "int"


def findings(tmp_path, monkeypatch, shape, dtype, us, fp32_tflops, memory_gb_s):
    """Of three steps that each are one product."""
    (tmp_path / "cpu.toml").write_text(
        f"[cpu]\nunits = 1\nmemory_gb_s = {memory_gb_s}\n"
        f"fp32_tflops = {fp32_tflops}\nfp64_tflops = {fp32_tflops / 2}\n"
    )
    monkeypatch.setenv("DLTOOLKIT_DEVICES", str(tmp_path / "cpu.toml"))
    m, k, n = shape
    args = {"Input Dims": [[m, k], [k, n]], "Input type": [dtype] * 2}
    events = []
    for step in range(3):
        events.append(event("user_annotation", f"ProfilerStep#{step}", step * (us + 2), us + 2))
        events.append(event("cpu_op", "aten::mm", step * (us + 2) + 1, us, **args))
    report = analyze(write_trace(tmp_path / "trace.json", events))
    return [finding for finding in report.findings if finding.rule == "slow-op"]


@pytest.mark.parametrize(("fp32_tflops", "memory_gb_s"), [(0.02, 8), (0.1, 12), (0.3, 55)])
def test_the_fastest_possible_loop_is_found(tmp_path, monkeypatch, fp32_tflops, memory_gb_s):
    """A loop stores a vector for each multiply-add, so it reaches at most half the float64 peak."""
    product_us = 2 * 512**3 / fp32_tflops / 1e6
    conversions_us = 3 * 512**2 * (8 + 4) / memory_gb_s / 1e3
    us = round(4 * product_us)
    [finding] = findings(tmp_path, monkeypatch, (512,) * 3, LONG, us, fp32_tflops, memory_gb_s)
    assert finding.title.startswith("Integers") and "float32" in finding.fix
    expected_us = us - 2 * (product_us + conversions_us)
    assert finding.saving_ns == pytest.approx(expected_us * US, rel=0.02)


@pytest.mark.parametrize(
    ("shape", "dtype", "us"),
    [
        ((512, 512, 512), INT, 3000),  # About as fast as a float32 product: 1,340 µs at the peak.
        ((2048, 2048, 1), LONG, 1500),  # Converting the matrix would take longer than this.
        ((2000, 3, 2000), LONG, 1900),  # Likewise the result.
    ],
)
def test_quiet_where_float32_would_gain_nothing(tmp_path, monkeypatch, shape, dtype, us):
    assert findings(tmp_path, monkeypatch, shape, dtype, us, 0.2, 55) == []
