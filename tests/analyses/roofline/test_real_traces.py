"""Public traces, against TraceLens's figures."""

import json

import pytest
from support import analyze, rules_of, select


@pytest.mark.parametrize(
    "name",
    [
        "pairs/qwen_h100.json.gz",
        "amd/mi300_resnet_checkpoint.json.gz",
        "nvidia/b200_eager.json.gz",
        "inductor/mi300_tiny.json.gz",
    ],
)
def test_contractions_agree_with_tracelens(corpus, name):
    models = json.loads((corpus / "reference/tracelens.json").read_text())[name]["models"]
    rows = select(
        corpus / "traces" / name,
        "SELECT op, input_dims, avg(flops), avg(bytes) FROM op_costs GROUP BY ALL",
    )
    ours = {(op, (dims or "").replace(" ", "")): rest for op, dims, *rest in rows}
    theirs = [entry for kind, entries in models.items() if kind != "triton" for entry in entries]
    assert theirs
    for entry in theirs:
        expected = [entry["gflop_per_call"] * 1e9, entry["bytes_per_call"]]
        found = ours[entry["op"], entry["input_dims"].replace(" ", "")]
        assert found == pytest.approx(expected, rel=0.01), entry


def test_an_xla_convolution_of_two_kernels_counts_once(corpus):
    """16 channels to 5120 by a 1×2×2 window, with 34×31×53 outputs; it ran 40 times."""
    assert select(
        corpus / "traces/xplane/jax08_mi300_conv.xplane.pb",
        "SELECT flops, count(*) FROM op_costs WHERE op_class = 'convolution' GROUP BY ALL",
    ) == [(2 * 5120 * 34 * 31 * 53 * 16 * 4, 40)]


def test_only_the_small_batch_is_too_small_for_its_gpu(corpus):
    report = analyze(corpus / "traces/science/particle_transformer_batch2.json.gz")
    assert rules_of(report)[0] == "launch-bound"
    [finding] = [finding for finding in report.findings if finding.rule == "gpu-underused"]
    assert finding.saving_ns is None
    assert 1 < finding.evidence["pays_at"] < 512 / 2
    for name in ("science/particle_transformer_batch512", "pairs/qwen_h100"):
        assert "gpu-underused" not in rules_of(analyze(corpus / f"traces/{name}.json.gz"))
