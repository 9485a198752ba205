"""What bounds time and memory on runs with many ranks, names or events. Work is counted."""

import re
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, US, event, kernel, launch, select, write_trace

import dltoolkit
from dltoolkit.analyses import all_analyses
from dltoolkit.analyses.algebra import nodes
from dltoolkit.common.wording import ranges
from dltoolkit.diagnosis import measured_run
from dltoolkit.store.catalog import Catalog
from dltoolkit.store.layout import read_runs


def launches(path, count, **header):
    """Operator n takes 10 + n µs, and launches a kernel of 1 µs."""
    events, now = [], 0
    for n in range(count):
        events += [event("cpu_op", f"aten::op{n}", now, 10 + n), launch(now + 1, n + 1)]
        events.append(kernel("k", now + 4, 1, n + 1))
        now += 10 + n
    return write_trace(
        path, [*events, event("user_annotation", "ProfilerStep#0", 0, now)], **header
    )


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    """One rank, copied as the benchmark does."""
    folder = tmp_path_factory.mktemp("scale")
    trace = launches(folder / "trace.json", 20, distributedInfo={"rank": 0, "world_size": 1})
    runpy.run_path(str(ROOT / "benchmarks/spread.py"))["spread"](trace, folder / "ranks", 2)
    dltoolkit.ingest_into(folder / "ranks", folder / "store")
    return folder / "store"


@pytest.fixture
def catalog(two_ranks):
    catalog = Catalog(read_runs(two_ranks), all_analyses())
    yield catalog
    catalog.close()


def test_a_query_on_one_trace_sees_no_other(catalog):
    traces = catalog.rows("SELECT trace_id, rank, world_size FROM traces ORDER BY rank")
    assert [(trace["rank"], trace["world_size"]) for trace in traces] == [(0, 2), (1, 2)]
    count = (
        "SELECT list(DISTINCT o.rank) AS ranks, count(*) AS n FROM ops o JOIN steps USING (step)"
    )
    for sql in (count, f"\nWITH counted AS ({count}) FROM counted"):
        assert catalog.rows_of(traces[1]["trace_id"], sql) == [{"ranks": [1], "n": 20}]


def test_the_cheapest_sites_are_summed_without_their_names(catalog, monkeypatch):
    monkeypatch.setattr(measured_run, "MAX_SITES", 3)
    sites = measured_run.MeasuredRun(catalog).sites(1, "launch")
    assert list(measured_run.totals(sites, "top_op")) == ["aten::op19", "aten::op18", "aten::op17"]
    assert len(sites) == 4
    assert sum(site["per_step_ns"] for site in sites) == sum(range(9, 29)) * US


def test_a_replay_that_would_pass_the_memory_limit_is_withheld(two_ranks, monkeypatch):
    monkeypatch.setattr("dltoolkit.analyses.replay.sample.EVENT_BYTES", 10**8)
    with dltoolkit.open(two_ranks) as run:
        assert "--memory-limit" in run.sql("SELECT withheld FROM replay_check").item()


def test_a_long_list_of_ranks_is_cut():
    assert ranges(list(range(7, 256, 8))) == "7, 15, 23, 31, 39, 47 and 26 more"
    assert ranges([0, 1, 2, 5]) == "0-2, 5"


@pytest.mark.parametrize(("by_main", "workers"), [(0, 40), (400, 0)])
def test_many_small_threads_drive_the_work_together(tmp_path, by_main, workers):
    """Each of 40 threads launches one kernel."""
    tids = [*range(2, 42), *[1] * by_main]
    events = [event("user_annotation", "ProfilerStep#0", 0, 10 * len(tids))]
    for n, tid in enumerate(tids):
        events += [launch(10 * n, n + 1, tid=tid), kernel("k", 10 * n + 4, 1, n + 1)]
    trace = write_trace(tmp_path / "trace.json", events)
    assert select(trace, "SELECT count(*) FROM threads WHERE role = 'worker'") == [(workers,)]


def test_one_thread_hands_no_work_to_another(tmp_path, monkeypatch):
    monkeypatch.setenv("DLTOOLKIT_THREADS", "1")
    monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda *_: pytest.fail("a second thread"))
    assert select(launches(tmp_path / "trace.json", 3), "SELECT count(*) FROM kernels") == [(3,)]


def test_the_report_says_how_much_algebra_was_not_searched(tmp_path, monkeypatch):
    store = shutil.copytree(ROOT / "tests/stores/1", tmp_path / "store")

    def unsearched():
        with dltoolkit.open(store, run="1002") as run:
            text = " ".join(run.analyze().warnings)
        return [int(number) for number in re.findall(r"not in the (\d+) after those", text)]

    assert unsearched() == []
    monkeypatch.setattr(nodes, "MAX_NODES", 3)
    (after_three,) = unsearched()
    monkeypatch.setattr(nodes, "MAX_NODES", 5)
    assert unsearched() == [after_three - 2]
