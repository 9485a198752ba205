"""A finding's diff, from a recording to each form of the report."""

import json

import pytest
from forked import ONE_THREAD, record
from recorded_runs import PROJECT, recorded_run
from support import ROOT

import dltoolkit
from dltoolkit.diagnosis.edits import _with_diff, candidates
from dltoolkit.diagnosis.edits.recorded import RecordedFiles
from dltoolkit.diagnosis.findings import Edit, Finding
from dltoolkit.store.notes import digest

SCRIPT = """\
import torch

model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(16):
    api_key = "hf_abcdefghijklmnopqrstuvwxyzABCD1234"  # ```
    with torch.autograd.detect_anomaly():
        model(torch.ones(8)).sum().backward()  # ```
    optimizer.step()
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("diff")
    assert record(folder, SCRIPT, env=ONE_THREAD, detail="full").returncode == 0
    return folder


def switch(report):
    return next(finding for finding in report.findings if finding.rule == "debug-mode")


def test_each_form_shows_the_change_and_no_credential(home):
    report = dltoolkit.open(home / "out").analyze()
    path = switch(report).source.file
    assert switch(report).diff == (
        f"--- {path}\n+++ {path}\n@@ -6,4 +6,3 @@\n"
        '     api_key = "***"  # ```\n'
        "-    with torch.autograd.detect_anomaly():\n"
        "-        model(torch.ones(8)).sum().backward()  # ```\n"
        "+    model(torch.ones(8)).sum().backward()  # ```\n"
        "     optimizer.step()\n"
    )
    changes = [
        "- with torch.autograd.detect_anomaly():",
        "-     model(torch.ones(8)).sum().backward()  # ```",
        "+ model(torch.ones(8)).sum().backward()  # ```",
    ]
    assert "\n     ".join(changes) in str(report)
    assert "\n".join(["````diff", *changes, "````"]) in report.to_markdown()
    assert switch(report).diff in [
        each["diff"] for each in json.loads(report.to_json())["findings"]
    ]


@pytest.mark.parametrize(
    ("lines", "added", "has_diff"),
    [
        ([3], "", True),
        ([5], " Take care: The code calls next, which has a side effect.", False),
        ([5, 3], "side effect. The diff does this instead: Put slope under jax.jit.", True),
        ([1], "", False),
    ],
)
def test_the_words_say_why_a_fix_may_do_harm_and_what_the_diff_does_instead(lines, added, has_diff):
    text = (
        "import jax\ndef slope(u):\n    return -u\ndef step(u):\n    return slope(u) + next(wind)\n"
    )
    edits = [Edit("jit", "main.py", line, {}) for line in lines]
    asked = Finding(title="", detail="", fix="", query="", edits=edits)
    finding = _with_diff(asked, {"main.py": text})
    assert finding.fix.endswith(added) and bool(finding.fix) == bool(added)
    assert bool(finding.diff) == has_diff


def test_a_redacted_report_has_no_diff(home):
    finding = switch(dltoolkit.open(home / "out").analyze(redact=True))
    assert (finding.diff, finding.edits) == (None, [])


def test_only_the_file_that_was_recorded_is_read(tmp_path, monkeypatch):
    script = tmp_path / "src/train.py"
    script.parent.mkdir()
    script.write_bytes(b"a = 1\r\n")
    noted = {str(script): digest("a = 1\n"), "/gone/src/train.py": digest("a = 1\n")}
    files = RecordedFiles([{"digests": noted}, {"digests": "none"}, {}])
    assert (files[str(script)], files.get("/gone/src/train.py")) == ("a = 1\n", None)
    monkeypatch.chdir(tmp_path)
    assert files["/gone/src/train.py"] == "a = 1\n"
    script.write_text("a = 2\n")
    assert files.get(str(script)) is None


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("chain_order", "messages = hop @ (hop @ features)  # planted"),
        ("jax_explicit_inverse", "moved = jnp.linalg.solve(system, state)  # planted"),
        ("repeated_product", "    kept = mixing @ coupling\n    for _ in range(6):"),
        ("unused_tensor", "if reports:\n            similarity = "),
        ("graph_break", "else:\n        h = torch.where(weights.sum() > 0, h * 0.5, h)"),
        ("fusion_opportunity", "@torch.compile\ndef react"),
        ("jax_op_by_op", "@jax.jit\ndef react"),
    ],
)
def test_a_rule_names_the_edit_for_its_fault(name, written):
    """These recordings are older than the digests, so their reports have no diff."""
    finding = dltoolkit.open(recorded_run(name)).analyze().findings[0]
    path = f"tests/workloads/{name}.py"
    (found,) = candidates(finding, {f"{PROJECT}/{path}": (ROOT / path).read_text()})
    assert finding.diff is None
    assert written in found.files[f"{PROJECT}/{path}"]
