"""Each rule's workload is found at its line, and its fixed form is quiet."""

import runpy
import sys

import pytest
from support import ROOT, SAMPLES, analyze, select

import dltoolkit
from dltoolkit.diagnosis.rules.shared import algebra

RULES = [
    "chain-order",
    "common-factor",
    "explicit-inverse",
    "partial-result",
    "repeated-product",
    "structured-product",
]
WORKLOADS = {
    "torch": {rule: rule.replace("-", "_") for rule in RULES},
    # XLA merges repeated products by itself.
    "jax": {rule: f"jax_{rule.replace('-', '_')}" for rule in RULES if rule != "repeated-product"},
}


def record(folder, framework, names, monkeypatch, *arguments):
    pytest.importorskip(framework)
    monkeypatch.setattr(sys, "argv", ["", *arguments])
    steps = [runpy.run_path(str(ROOT / f"tests/workloads/{name}.py"))["step"] for name in names]
    with dltoolkit.record(folder, warmup=2, steps=2, max_seconds=300, framework=framework) as loop:
        while not loop.done:
            loop.step([step() for step in steps])
    return folder


@pytest.mark.parametrize("framework", WORKLOADS)
def test_each_planted_line_is_found_once(tmp_path, monkeypatch, framework):
    """The workloads share one step here, so each is only a small part of it."""
    monkeypatch.setattr(algebra, "MIN_SHARE", 1e-4)
    names = WORKLOADS[framework]
    with dltoolkit.open(record(tmp_path, framework, names.values(), monkeypatch)) as run:
        findings = [found for found in run.analyze().findings if found.rule in RULES]
        for finding in findings:
            assert run.sql(finding.query).row(0, named=True) == finding.evidence
    assert sorted(finding.rule for finding in findings) == list(names)
    for finding in findings:
        path = ROOT / f"tests/workloads/{names[finding.rule]}.py"
        assert finding.source.exact and finding.source.file.endswith(f"/{path.name}")
        fixed, _, planted = path.read_text().splitlines()[: finding.source.line][-3:]
        assert planted.endswith(f"{finding.evidence['written']}  # planted")
        if finding.rule != "repeated-product":  # The proposed code is that of the fixed form.
            assert fixed.endswith(finding.evidence["rewritten"].replace("'", '"'))


@pytest.mark.parametrize("framework", WORKLOADS)
def test_fixed_forms_are_quiet(tmp_path, monkeypatch, framework):
    record(tmp_path, framework, WORKLOADS[framework].values(), monkeypatch, "--fixed")
    assert select(tmp_path, "SELECT count(*) > 50 FROM dataflow_nodes") == [(True,)]
    assert select(tmp_path, "FROM matrix_rewrites") == []


def test_jax_outside_jit_is_told_that_its_algebra_went_unchecked(tmp_path):
    jax = pytest.importorskip("jax")
    matrix = jax.numpy.ones((64, 64))
    (matrix @ matrix).block_until_ready()
    with jax.profiler.trace(tmp_path):
        (matrix @ matrix @ matrix).block_until_ready()
    assert sorted(s.rule for s in analyze(tmp_path).skipped if "outside jit" in s.reason) == RULES


def test_a_trace_without_dataflow_is_told_how_to_record_it():
    skipped = [s for s in analyze(SAMPLES / "cpu_slow_loader.json.gz").skipped if s.rule in RULES]
    assert sorted(s.rule for s in skipped) == RULES
    assert len({s.reason for s in skipped}) == 1
    assert "dltoolkit record" in skipped[0].how_to_record
