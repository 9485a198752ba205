"""The commands, with the arguments that a user gives them."""

import contextlib
import csv
import io
import json
import os
import pty
import subprocess
import sys

import polars as pl
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
from simulator import Simulator
from support import SAMPLES, cli, event, invoke, select, write_trace

SAMPLE = SAMPLES / "synthetic_gpu.json.gz"
STORED_RUNS = SAMPLES.parent / "tests/stores/1/runs"
HOSTILE = "=cmd|'\x1b[2J<script>*[x](http://e)\n\x9b"


def test_analyze_in_each_format(tmp_path):
    text = cli("analyze", SAMPLE)
    assert (text.returncode, text.stderr) == (0, "")
    assert "fields.py:24 in __getitem__" in text.stdout
    report = json.loads(invoke("analyze", SAMPLE, "--format", "json").stdout)
    assert {"verdict", "step_ns", "findings", "warnings", "skipped"} <= report.keys()
    first = report["findings"][0]
    assert first["source"] == {
        "file": "fields.py",
        "line": 24,
        "function": "__getitem__",
        "exact": False,
    }
    again = invoke("sql", SAMPLE, first["query"], "--format", "json")
    assert json.loads(again.stdout)[0] == first["evidence"]
    assert invoke("analyze", SAMPLE, "-o", tmp_path / "r.md").stdout == ""
    assert f"## 1. {first['title']}" in (tmp_path / "r.md").read_text()


def test_ingest_then_query_and_sql(tmp_path):
    run_id = invoke("ingest", SAMPLE, "-o", tmp_path / "s").stdout.strip()
    found = invoke(
        "query",
        "short_kernels",
        tmp_path / "s",
        "--run",
        run_id,
        "-p",
        "max_ns=2e5",
        "--format",
        "csv",
    )
    assert [(r["top_op"], r["calls"]) for r in csv.DictReader(io.StringIO(found.stdout))] == [
        ("aten::relu", "64")
    ]
    invoke("sql", tmp_path / "s", "FROM steps", "-o", tmp_path / "steps.parquet")
    assert pl.read_parquet(tmp_path / "steps.parquet")["step"].to_list() == list(range(8))
    tables = cli("sql", tmp_path / "s", input="SHOW TABLES").stdout.split()
    assert {"events", "kernels", "device_summary", "findings", "time_by_op"} <= set(tables)


def test_export_marks_the_findings_in_the_chosen_steps(tmp_path):
    assert (
        invoke("export", SAMPLE, "-o", tmp_path / "t.pftrace", "--steps", "2,4-5").returncode == 0
    )
    assert select(tmp_path / "t.pftrace", "SELECT step FROM steps") == [(2,), (4,), (5,)]
    packets = Trace.FromString((tmp_path / "t.pftrace").read_bytes()).packet
    (track,) = (p.track_descriptor.uuid for p in packets if p.track_descriptor.name == "Findings")
    begins = [p for p in packets if p.track_event.track_uuid == track and p.track_event.type == 1]
    assert len(begins) == 3 * 2  # In each step, the wait for the batch and then its copy.


def test_a_trace_on_standard_input():
    result = cli("analyze", "-", "--format", "json", input=SAMPLE.read_bytes(), text=False)
    assert json.loads(result.stdout)["steps"] == 8


def test_json_rows_are_exact_and_valid():
    sql = "SELECT 1712000000000100001 a, sum(1) a, 'nan'::DOUBLE b, '{\"k\":1}'::JSON c"
    assert json.loads(invoke("sql", SAMPLE, sql, "--format", "json").stdout) == [
        {"a": 1712000000000100001, "a_1": 1, "b": None, "c": {"k": 1}}
    ]


def test_help_for_queries_and_rules():
    assert "the fleet report." in " ".join(invoke("--help").stdout.split())
    assert "device/time_by_kernel" in invoke("query", "--list").stdout
    assert "-p max_ns=5000" in invoke("query", "short_kernels").stdout
    assert "When it is wrong" in invoke("explain", "host-sync").stdout


REFUSALS = {
    "missing": (["analyze", "absent.json"], "absent.json: no such file"),
    "empty": (["analyze", "empty.json"], "empty.json: is empty"),
    "foreign": (["analyze", "photo.png"], "photo.png: is not a trace"),
    "other JSON": (["ingest", "config.json", "-o", "out"], "config.json: is JSON, but not a trace"),
    "no events": (["analyze", "none.json", "-o", "out"], "none.json: holds no events"),
    "unreadable": (["analyze", "loop.json"], "loop.json: cannot be read"),
    "empty folder": (["analyze", "folder"], "folder: holds no trace"),
    "a store's run": (["analyze", next(STORED_RUNS.iterdir())], "is one run of a store"),
    "bad SQL": (["sql", SAMPLE, "SELEC 1", "-o", "out"], "syntax error"),
    "failing SQL": (["sql", SAMPLE, "SELECT name::INT FROM ops", "--format", "csv"], "convert"),
    "unknown query": (["query", "nothing", SAMPLE], "no query 'nothing'"),
    "unknown rule": (["explain", "input-stal"], "Did you mean 'input-stall'"),
    "output": (["sql", SAMPLE, "SELECT 1", "-o", "photo.png/out"], "out: cannot be written"),
    "store": (["ingest", SAMPLE, "-o", "photo.png/out"], "out: cannot be written"),
    "onto the input": (["export", "none.json", "-o", "none.json"], "none.json: is an input"),
    "bad steps": (["export", SAMPLE, "-o", "out", "--steps", "9-3"], "numbers and ranges"),
    "unknown step": (["export", SAMPLE, "-o", "out", "--steps", "77"], "77"),
    "not a store": (["ingest", SAMPLE, "-o", "."], "is not a store"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_is_one_message_and_writes_nothing(tmp_path, monkeypatch, case):
    (tmp_path / "empty.json").touch()
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n")
    (tmp_path / "config.json").write_text('{"lr": 0.1}')
    (tmp_path / "none.json").write_text('{"traceEvents": []}')
    (tmp_path / "loop.json").symlink_to("loop.json")
    (tmp_path / "folder").mkdir()
    before = sorted(tmp_path.rglob("*"))
    arguments, message = REFUSALS[case]
    monkeypatch.chdir(tmp_path)
    result = invoke(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_text_from_a_trace_stays_text(tmp_path):
    events = [
        event("python_function", f"{HOSTILE[:-2]}.py(1): f", 0, 9000),
        event("cpu_op", HOSTILE, 1, 8000),
    ]
    path = write_trace(tmp_path / "t.json", events)
    for arguments in (["analyze"], ["analyze", "--format", "json"], ["sql", "FROM ops"]):
        shown = invoke(arguments[0], path, *arguments[1:]).stdout
        assert "script" in shown
        assert not {"\x1b", "\x9b"} & set(shown)
    assert r"\<script\>\*\[x\]" in invoke("analyze", path, "--format", "markdown").stdout
    cells = invoke("sql", path, "SELECT name, -1 FROM ops", "--format", "csv").stdout
    assert list(csv.reader(io.StringIO(cells)))[1] == [f"'{HOSTILE}", "-1"]


def on_terminal(*arguments, typed=b""):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "dltoolkit", *map(str, arguments)]
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "r+b", buffering=0) as terminal:
            while block := terminal.read(4096):
                shown += block
                if typed and b"sql> " in shown:
                    terminal.write(typed)
                    typed = b""
    return shown.decode()


def test_the_prompt_goes_on_after_an_error():
    shown = on_terminal("sql", SAMPLE, typed=b"SELEC;\nSELECT 6 *\n7 * 1001;\nexit\n")
    assert "syntax error" in shown
    assert "42042" in shown


def test_progress_is_shown_on_a_terminal(tmp_path):
    sim = Simulator()
    for _ in range(4000):
        sim.kernel_op("aten::mm", 5)
    assert "Reading" in on_terminal("ingest", sim.write(tmp_path / "t.json"), "-o", tmp_path / "s")


def test_analysis_imports_no_framework_and_no_data_frame_library(tmp_path):
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "DLTOOLKIT_CACHE_DIR": str(tmp_path)}
    imported = {line.split()[-1] for line in cli("analyze", SAMPLE, env=env).stderr.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"torch", "jax", "polars", "pandas", "perfetto"}
    cached = {line.split()[-1] for line in cli("analyze", SAMPLE, env=env).stderr.splitlines()}
    assert "duckdb" in cached
    assert not cached & {"numpy", "pyarrow", "dltoolkit.diagnosis.rules", "dltoolkit.ingest.run"}
