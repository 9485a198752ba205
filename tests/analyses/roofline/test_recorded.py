"""Planted problems, in committed recordings from a CPU."""

import pytest
from recorded_runs import recorded_run
from support import analyze, select

OURS = {"slow-op", "slow-precision", "gpu-underused"}


def findings(name):
    return [finding for finding in analyze(recorded_run(name)).findings if finding.rule in OURS]


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("integer_product", "slow-op"),
        ("integer_product-strided", "slow-op"),
        ("accidental_float64", "slow-precision"),
    ],
)
def test_found_at_its_line(name, rule):
    [finding] = findings(name)
    assert (finding.rule, finding.source.exact) == (rule, True)
    assert finding.code.endswith("# planted")


@pytest.mark.parametrize("name", ["integer_product", "accidental_float64"])
def test_quiet_when_fixed(name):
    assert not findings(f"{name}-fixed")


def test_deliberate_float64_is_quiet_and_has_a_roofline():
    assert not findings("float64_simulation")
    folder = recorded_run("float64_simulation")
    assert select(folder, "SELECT origin, units FROM device_specs") == [("calibration", 1)]
    sql = "SELECT flops, peak_flops_per_s > 0 FROM roofline WHERE op = 'aten::mm'"
    assert select(folder, sql) == [(2 * 320**3, True)]


def test_a_network_trained_in_float64():
    [finding] = findings("float64_network")
    assert finding.title == "The network is trained in float64"
