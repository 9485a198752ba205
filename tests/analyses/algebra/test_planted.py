"""Each rule's workload is found at its line, and its fixed form is quiet."""

import pytest
from recorded_runs import as_recorded, recorded_run
from support import ROOT, SAMPLES, analyze, select

RULES = [
    "chain-order",
    "common-factor",
    "explicit-inverse",
    "partial-result",
    "repeated-product",
    "structured-product",
]
WORKLOADS = {rule.replace("-", "_"): rule for rule in RULES}
WORKLOADS |= {f"jax_{name}": rule for name, rule in WORKLOADS.items()}
del WORKLOADS["jax_repeated_product"]  # XLA merges repeated products by itself.


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_planted_line_is_found_once(name):
    (finding,) = [found for found in analyze(recorded_run(name)).findings if found.rule in RULES]
    path = ROOT / f"tests/workloads/{name}.py"
    assert finding.rule == WORKLOADS[name]
    assert finding.source.exact and finding.source.file == as_recorded(path)
    fixed, _, planted = path.read_text().splitlines()[: finding.source.line][-3:]
    assert planted.endswith(f"{finding.evidence['written']}  # planted")
    if finding.rule != "repeated-product":  # The proposed code is that of the fixed form.
        assert fixed.endswith(finding.evidence["rewritten"].replace("'", '"'))


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_fixed_form_is_quiet(name):
    counts = "SELECT count(*) > 3, (SELECT count(*) FROM matrix_rewrites) FROM dataflow_nodes"
    assert select(recorded_run(f"{name}-fixed"), counts) == [(True, 0)]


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
