"""Planted problems, recorded on this machine's CPU."""

import runpy
import sys

import pytest
from support import ROOT, select

import dltoolkit

torch = pytest.importorskip("torch")
OURS = {"slow-op", "slow-precision", "gpu-underused"}


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def findings(folder, step):
    with dltoolkit.record(folder, warmup=2, steps=3, framework="torch") as recording:
        while not recording.done:
            step()
            recording.step()
    with dltoolkit.open(folder) as run:
        return [finding for finding in run.analyze().findings if finding.rule in OURS]


def workload(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(ROOT / "tests/workloads" / f"{name}.py"))["step"]


@pytest.mark.parametrize(
    ("name", "flags", "rule"),
    [("integer_product", ["--strided"], "slow-op"), ("accidental_float64", [], "slow-precision")],
)
def test_found_at_its_line_and_quiet_when_fixed(tmp_path, monkeypatch, name, flags, rule):
    [finding] = findings(tmp_path / "slow", workload(monkeypatch, name, *flags))
    assert (finding.rule, finding.source.exact) == (rule, True)
    assert finding.code.endswith("# planted")
    assert not findings(tmp_path / "fixed", workload(monkeypatch, name, "--fixed"))


def test_deliberate_float64_is_quiet_and_has_a_roofline(tmp_path, monkeypatch):
    assert not findings(tmp_path, workload(monkeypatch, "float64_simulation"))
    assert select(tmp_path, "SELECT origin, units FROM device_specs") == [("calibration", 1)]
    sql = "SELECT flops, peak_flops_per_s > 0 FROM roofline WHERE op = 'aten::mm'"
    assert select(tmp_path, sql) == [(2 * 320**3, True)]


def test_a_network_trained_in_float64(tmp_path):
    model, x = torch.nn.Linear(256, 256).double(), torch.rand(512, 256, dtype=torch.float64)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step():
        model(x).square().mean().backward()
        optimizer.step()

    [finding] = findings(tmp_path, step)
    assert finding.title == "The network is trained in float64"
