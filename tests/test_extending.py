"""A user's own query, and plug-ins. The examples are taken from the manual's page."""

import json
import re

import polars as pl
import pytest
from batch_support import Inline, tiny
from support import MS, ROOT, cli, event, kernel, launch, write_trace
from typer.testing import CliRunner

import dltoolkit
from dltoolkit.batch import engines
from dltoolkit.cli import app

PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"(?s)Save\s+this\s+as\s+`(\S+)`:\n\n```\w+\n(.*?)```", PAGE))
STEPS_MS = [10, 10, 10, 34, 10, 10]  # So the slow one adds 4 ms to the mean.
RULE = "import dltoolkit\n@dltoolkit.rule('mine', 'it')\ndef mine(run):\n"
ANALYSIS = "import dltoolkit\n@dltoolkit.analysis(columns={'n': ('BIGINT', '')})\n"


def uneven(path):
    """Each step has a kernel of 0.6 ms, and one for the rest of it."""
    events, start = [], 0
    for step, ms in enumerate(STEPS_MS):
        events += [
            event("user_annotation", f"ProfilerStep#{step}", start, ms * 1000),
            launch(start + 1, 2 * step + 1),
            kernel("short", start + 10, 600, 2 * step + 1),
            launch(start + 5, 2 * step + 2),
            kernel("long", start + 610, ms * 1000 - 620, 2 * step + 2),
        ]
        start += ms * 1000
    return write_trace(path, events, schemaVersion=1)


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return uneven(tmp_path_factory.mktemp("archive") / "trace.json")


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    assert len(EXAMPLES) == 4
    for name, text in EXAMPLES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DLTOOLKIT_PLUGINS", "site")
    return tmp_path / "site"


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def queried(*arguments):
    return json.loads(printed("query", *arguments, "--format", "json"))


def savings(trace):
    with dltoolkit.open(trace) as run:
        return {f.rule: f.saving_ns for f in run.analyze().findings}


def test_the_examples_work_in_query(site, trace):
    assert queried("busiest.sql", trace) == [
        {"name": "long", "total_ns": 84 * MS - 6 * 620_000},
        {"name": "short", "total_ns": 6 * 600_000},
    ]
    assert [row["name"] for row in queried("long_kernels", trace)] == ["long"]
    lowered = queried("plugins/long_kernels", trace, "-p", "min_ns=500000")
    assert [(row["name"], row["calls"]) for row in lowered] == [("long", 6), ("short", 6)]
    (row,) = queried("slow_steps", trace)
    assert (row["steps"], row["slow"], row["lost_ns"]) == (6, 1, 4 * MS)
    listed = printed("query", "--list")
    assert re.search(r"plugins/slow_steps +Steps that are much slower", listed)
    assert "plugins/long_kernels" in listed and "replay/critical_path" in listed
    assert "What they add to the mean step." in printed("query", "slow_steps")


def test_the_examples_work_in_analyze(site, trace):
    report = json.loads(cli("analyze", trace, "--format", "json").stdout)
    (finding,) = (f for f in report["findings"] if f["rule"] == "uneven-steps")
    assert (finding["saving_ns"], finding["saving_kind"]) == (4 * MS, "bound")
    assert "shared file system" in printed("explain", "uneven-steps")
    with dltoolkit.open(trace) as run:
        assert run.sql(finding["query"]).row(0, named=True) == finding["evidence"]
        assert "Copy the data to $TMPDIR" in run.to_html()


def gains(store):
    with dltoolkit.open(store) as runs:
        return runs.sql("SELECT saving_ns FROM findings WHERE rule = 'uneven-steps'").rows()


def test_the_examples_work_in_batch_and_an_edit_reaches_the_store(site, trace, monkeypatch):
    archive, store, analysis = (
        site.parent / "archive",
        site.parent / "store",
        site / "slow_steps.py",
    )
    uneven(archive / "a/trace.json")
    tiny(archive / "b/trace.json")
    assert dltoolkit.batch_into(archive, store, workers=1).added == 2
    assert kept(store) == [4 * MS]
    assert "uneven-steps" in printed("analyze", store)
    assert [row["lost_ns"] for row in queried("slow_steps", store) if row["slow"]] == [4 * MS]

    monkeypatch.setattr(engines, "choose", lambda *_: Inline())
    analysis.write_text(analysis.read_text().replace("/ pl.len()", "/ 12"))
    assert gains(store) == [(2 * MS,)]
    analysis.write_text(analysis.read_text().replace("/ 12", "/ pl.col('lost')"))
    assert f"{analysis}:" in dltoolkit.batch_into(archive, store).failures[0].cause
    analysis.write_text("\n\ndef (")
    with pytest.raises(dltoolkit.QueryError, match=r"slow_steps\.py:3: "):
        dltoolkit.batch_into(archive, store)
    monkeypatch.delenv("DLTOOLKIT_PLUGINS")
    assert gains(store) == []


def test_the_examples_reach_dask_workers_that_lack_the_variable(site, trace, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.delenv("DLTOOLKIT_PLUGINS")
    with distributed.LocalCluster(
        host="127.0.0.1",
        n_workers=1,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        local_directory=site.parent / "dask",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        monkeypatch.setenv("DLTOOLKIT_PLUGINS", "site")
        dltoolkit.batch_into(trace, "store", scheduler=cluster.scheduler_address)
    assert kept(site.parent / "store") == [4 * MS]


def kept(store):
    """As the workers left it. Opening the store would analyze the runs again if need be."""
    findings = pl.read_parquet(store / "fleet/findings.parquet")
    return findings.filter(rule="uneven-steps")["saving_ns"].to_list()


def test_an_edit_reaches_the_next_report_and_no_earlier_one(site, trace, monkeypatch):
    analysis = site / "slow_steps.py"
    with dltoolkit.open(trace) as before:
        analysis.write_text(analysis.read_text().replace("/ pl.len()", "/ 12.00000"))
        assert {f.rule: f.saving_ns for f in before.analyze().findings}["uneven-steps"] == 4 * MS
    assert savings(trace)["uneven-steps"] == 2 * MS
    monkeypatch.delenv("DLTOOLKIT_PLUGINS")
    assert "uneven-steps" not in savings(trace)


def test_nothing_is_loaded_from_beside_a_trace_or_from_other_subfolders(site, monkeypatch):
    trace = uneven(site / "recording/trace.json")
    for path in (trace.with_name("train.py"), site / "_helper.py", site.parent / "mine.py"):
        path.write_text("raise SystemExit('It ran')")
    assert "uneven-steps" in savings(trace)
    monkeypatch.delenv("DLTOOLKIT_PLUGINS")
    monkeypatch.chdir(site)
    assert "uneven-steps" not in savings(trace)


def test_subfolders_helpers_macros_and_loose_values(site, trace):
    files = {
        "_limits.py": "SHARE = 0.25",
        "queries/in_ms.sql": "create macro in_ms(ns) as ns / 1e6",
        "queries/order.sql": "\ufeff-- Plain words.\r\nSELECT in_ms(lost_ns) AS ms, 1.5 AS exact, "
        "'$min' AS text FROM slow_steps; -- The end",
        "rules/mine.py": f"from .. import _limits\n{RULE}"
        "    (row,) = run.rows('FROM \"order\"')\n"
        "    return [dltoolkit.Finding(title='T', detail='D', fix='F', query='', evidence=row,\n"
        "        saving_ns=_limits.SHARE * run.mean_step_ns)]",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text, encoding="utf-8")
    with dltoolkit.open(trace) as run:
        (finding,) = (
            f for f in json.loads(run.analyze().to_json())["findings"] if f["rule"] == "mine"
        )
    assert (finding["saving_ns"], finding["saving_kind"]) == (3_500_000, "model")
    assert finding["evidence"] == {"ms": 4.0, "exact": 1.5, "text": "$min"}


@pytest.mark.parametrize(
    ("name", "text", "line", "fault"),
    [
        ("mine.py", "import os\ndef f(:\n", 2, "syntax"),
        ("mine.py", "\nimport absent_package", 2, "ModuleNotFoundError"),
        ("mine.py", "import sys\n\nsys.exit(3)", 3, "SystemExit"),
        ("mine.py", f"{RULE}    yield {{}}['lost']", 4, "KeyError: 'lost'"),
        ("mine.py", f"{RULE}    run.rows('SELECT lost FROM ops')", 4, 'column "lost"'),
        ("mine.py", f"{RULE}    yield 'slow'", 2, "must yield a Finding"),
        ("mine.py", f"{RULE}    pass".replace("'mine'", "'gc-pause'"), 2, "another rule"),
        ("mine.py", f"{ANALYSIS}def mine(steps):\n    return steps['lost']", 4, "lost"),
        ("mine.py", f"{ANALYSIS}def mine(steps):\n    return steps", 2, "returned the columns"),
        ("mine.py", f"{ANALYSIS}def mine(step):\n    pass", 2, "step does not exist"),
        ("mine.py", f"{ANALYSIS}def mine(mine):\n    pass", 2, "mine → mine"),
        ("mine.py", f"{ANALYSIS}def ops(steps):\n    pass", 2, "taken by DLToolkit"),
        ("mine.sql", "-- Words\n\nSELECT 1,\n  lost FROM ops", 4, 'column "lost"'),
        ("mine.sql", "SELECT 1\nFROM FROM", 2, "syntax error"),
        ("mine.sql", '-- title = "T"\n-- grain = a row\n\nSELECT 1', 2, "header is wrong"),
        ("mine.sql", '\n-- title = "T"\n-- cache = true\n\nSELECT 1', 2, "`cache`"),
        ("mine.sql", "SELECT 1; SELECT 2", 1, "one SELECT"),
        ("mine.sql", "FROM mine", 1, "mine → mine"),
        ("my-query.sql", "SELECT 1", 1, "no name for SQL"),
        ("op_slack.sql", "SELECT 1", 1, "taken by DLToolkit"),
    ],
)
def test_a_broken_plugin_is_named_with_its_line(
    tmp_path, monkeypatch, trace, name, text, line, fault
):
    (tmp_path / name).write_text(text)
    monkeypatch.setenv("DLTOOLKIT_PLUGINS", str(tmp_path))
    with pytest.raises(dltoolkit.QueryError) as caught, dltoolkit.open(trace) as run:
        run.analyze() if ".rule" in text else run.sql("FROM mine")
    assert str(caught.value).startswith(f"{tmp_path / name}:{line}: ")
    assert fault in str(caught.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n-- Words\nSELECT name,\n  lost FROM kernels", 'mine.sql:4: .*column "lost"'),
        ("\nSELECT\n  name::INTEGER FROM kernels", "mine.sql:3: Conversion Error"),
        ("SELECT 1;\nSELEC 2", "mine.sql:2: .*syntax error"),
        ("-- Only words", "mine.sql:1: holds no SQL"),
    ],
)
def test_a_broken_file_is_named_with_its_line(tmp_path, trace, text, said):
    (tmp_path / "mine.sql").write_text(text)
    with pytest.raises(dltoolkit.QueryError, match=said):
        printed("query", tmp_path / "mine.sql", trace)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(tmp_path, trace, encoding):
    text = "-- params.n = { default = 2 }\r\n\r\n-- In µs.\r\nSELECT $n AS n, 'µs' AS unit;\r\n"
    (tmp_path / "MINE.SQL").write_bytes(text.encode(encoding))
    assert queried(tmp_path / "MINE.SQL", trace) == [{"n": 2, "unit": "µs"}]


def test_a_folder_that_is_not_there_is_an_error(tmp_path, monkeypatch, trace):
    monkeypatch.setenv("DLTOOLKIT_PLUGINS", str(tmp_path / "absent"))
    with pytest.raises(dltoolkit.QueryError, match=r"absent: cannot be read.*DLTOOLKIT_PLUGINS"):
        dltoolkit.open(trace)


def test_a_quotient_of_sql_sums_keeps_its_fraction(site, trace):
    (site / "sums.sql").write_text("SELECT name, sum(dur_ns) AS ns FROM kernels GROUP BY name")
    (site / "least.py").write_text(
        "import dltoolkit, polars as pl\n"
        "@dltoolkit.analysis(columns={'share': ('DOUBLE', '')})\n"
        "def least(sums):\n"
        "    return sums.select(share=pl.col('ns').min() / pl.col('ns').sum())\n"
    )
    [row] = queried("least", trace)
    assert row["share"] == pytest.approx(6 * 600 / (sum(STEPS_MS) * 1000 - 6 * 20))
