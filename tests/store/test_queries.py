"""The library's headers, and each query on one trace worked out by hand."""

import contextlib
import re

import pytest
from support import US, event, kernel, launch, write_trace

import dltoolkit
from dltoolkit.analyses import all_analyses
from dltoolkit.db.parsing import names_in
from dltoolkit.store import library
from dltoolkit.store.catalog import Catalog
from dltoolkit.store.schema import TABLES
from dltoolkit.store.schema.fleet import FLEET_TABLES

KNOWN = {*TABLES, *FLEET_TABLES, *library.paths(), *all_analyses()}


@pytest.fixture(scope="module")
def empty():
    with contextlib.closing(Catalog([], all_analyses())) as catalog:
        yield catalog


@pytest.mark.parametrize("query", library.all_queries(), ids=lambda query: query.name)
def test_a_query_runs_on_empty_tables_and_matches_its_header(empty, query):
    assert names_in(empty.db, query.select()) & KNOWN == set(query.reads), "Correct `reads`"
    assert query.title and query.grain
    empty.prepare(f"FROM {query.view}")
    result = empty.db.table(query.view)
    assert result.columns == list(query.columns or TABLES[query.reads[0]].columns)
    assert result.fetchall() == []
    assert set(query.parameters) == set(re.findall(r"\$([a-z_]+)", query.body))


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("SELECT count(*) AS runs, 'findings' FROM ops -- kernels", "ops"),
        ("FROM 'store/runs/a.parquet' JOIN main.\"Ops\" USING (steps)", "ops"),
        ("WITH runs AS (FROM ops), steps AS (FROM runs, steps) FROM steps", "ops steps"),
        ("FROM (WITH runs AS (FROM ops) FROM runs), runs", "ops runs"),
        ("WITH RECURSIVE runs AS (FROM ops UNION FROM runs) FROM runs", "ops"),
        ("FROM steady(kernels) a JOIN ops b ON same_rank(a, b)", "steady kernels ops same_rank"),
        ("FROM query_table('ops'), query('SELECT runs FROM steps')", "ops steps"),
        ("DESCRIBE ops; SUMMARIZE steps", "ops steps"),
        ("COPY (SELECT 'é', 1 AS runs FROM ops ORDER BY runs) TO 'runs/a.csv'", "ops"),
        ("PRAGMA table_info('ops')", "ops"),
        ("SELEC * FROM runs", ""),
    ],
)
def test_only_the_tables_that_sql_reads_are_defined(empty, sql, named):
    """It matters because `runs` and `findings` analyze each run of a store."""
    assert names_in(empty.db, sql) & KNOWN == set(named.split())


@pytest.mark.parametrize("name", all_analyses())
def test_an_analysis_runs_on_empty_tables(empty, name):
    assert empty.rows(f"FROM {name}") == []


def test_names_are_unique():
    names = [
        path.stem for path in next(iter(library.paths().values())).parent.parent.glob("*/*.sql")
    ]
    assert len({*names, *TABLES, *all_analyses()}) == len(names) + len(TABLES) + len(all_analyses())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One step of 200 µs. On the device, stream 7 runs a (20-40), b (40-70), a copy (100-110)
    and a (150-154); stream 9 runs a collective (60-90)."""
    dims = {"Input Dims": [[4, 4]], "Input type": ["float"]}
    pageable = "Memcpy HtoD (Pageable -> Device)"
    events = [
        event("user_annotation", "ProfilerStep#3", 0, 200),
        event("python_function", "m.py(1): f", 10, 40),
        event("python_function", "nn.Module: Net_0", 10, 30),
        event("cpu_op", "aten::mm", 10, 10, **dims),
        launch(14, 1),
        event("cpu_op", "aten::mm", 22, 8, **dims),
        launch(24, 2),
        event("cpu_op", "c10d::allreduce_", 50, 6),
        launch(52, 3),
        event("cpu_op", "aten::copy_", 92, 20),
        launch(94, 4, dur=16, name="cudaMemcpyAsync"),
        event("user_annotation", "enumerate(DataLoader)#X", 115, 30),
        event("cpu_op", "aten::add", 146, 4),
        launch(147, 5),
        kernel("a", 20, 20, 1),
        kernel("b", 40, 30, 2),
        kernel("ncclKernel", 60, 30, 3, stream=9),
        kernel(pageable, 100, 10, 4, category="gpu_memcpy", bytes=50_000),
        kernel("a", 150, 4, 5),
    ]
    with dltoolkit.open(write_trace(tmp_path_factory.mktemp("q") / "t.json", events)) as opened:
        yield opened


CASES = {
    "device_summary": (
        "span_ns busy_ns idle_ns compute_ns comm_ns exposed_comm_ns exposed_memory_ns",
        [(134, 84, 50, 54, 30, 20, 10)],
    ),
    "kernels": ("name dur_ns", [("a", 20), ("b", 30), ("ncclKernel", 30), ("a", 4)]),
    "coverage": (
        "basis device_calls device_ns op_ns source_ns launches lost_launches",
        [("device", 5, 94, 94, 50, 4, 0)],
    ),
    "windows": ("step start_ns dur_ns role", [(3, 0, 200, "steady")]),
    "working_devices": ("device", [(0,)]),
    "rank_pace": ("steps lanes mean_ns median_ns", [(1, 1, 200, 200)]),
    "idle_gaps": (
        "start_ns dur_ns host_ns",
        [(0, 20, 20), (90, 10, 10), (110, 40, 40), (154, 46, 46)],
    ),
    "step_budget": (
        "cause per_step_ns",
        [
            ("launch", 80),
            ("compute", 54),
            ("input", 30),
            ("communication", 20),
            ("memory", 10),
            ("copy", 6),
        ],
    ),
    "time_by_step": (
        "step dur_ns compute_ns exposed_comm_ns exposed_memory_ns input_ns other_ns",
        [(3, 200, 54, 20, 10, 30, 86)],
    ),
    "time_by_kernel": (
        "name calls total_ns mean_ns min_ns max_ns",
        [("b", 1, 30, 30, 30, 30), ("ncclKernel", 1, 30, 30, 30, 30), ("a", 2, 24, 12, 4, 20)],
    ),
    "time_by_op": (
        "op op_calls host_ns device_ns",
        [
            ("aten::mm", 2, 14, 50),
            ("c10d::allreduce_", 1, 4, 30),
            ("aten::copy_", 1, 4, 10),
            ("aten::add", 1, 2, 4),
        ],
    ),
    "time_by_shape": (
        "input_dims op_calls device_ns",
        [("[[4,4]]", 2, 50), (None, 1, 30), (None, 1, 10), (None, 1, 4)],
    ),
    "time_by_module": ("module device_ns", [("Net_0", 50), (None, 44)]),
    "time_by_source": ("source_function host_ns device_ns", [("f", 14, 50), (None, 10, 44)]),
    "time_by_phase": ("phase device_ns", [("forward", 94)]),
    "hotspots": ("top_op per_step_ns", [("aten::mm", 50), ("aten::add", 4)]),
    "short_kernels": ("top_op calls total_ns launch_dur_ns", [("aten::add", 1, 4, 2)]),
    "launch_delays": ("call_ns delay_ns", [(2, 4), (2, 14), (2, 6), (16, -10), (2, 1)]),
    "queue_depth": (
        "ts_ns depth",
        [
            (14, 1),
            (20, 0),
            (24, 1),
            (40, 0),
            (94, 1),
            (100, 0),
            (147, 1),
            (150, 0),
            (52, 1),
            (60, 0),
        ],
    ),
    "stream_gaps": ("stream reason gaps total_ns", [(7, "host wait", 2, 70)]),
    "copy_bandwidth": ("direction pageable bytes gb_s", [("HtoD", True, 50_000, 5.0)]),
    "syncs": ("reason call top_op total_ns", [("copy", "cudaMemcpyAsync", "aten::copy_", 16)]),
    "blocking_costs": ("reason blocked_ns transfer_ns idle_ns cost_ns", [("copy", 16, 10, 6, 16)]),
    "comm_overlap": ("comm_ns hidden_ns exposed_ns hidden_share", [(30, 10, 20, 1 / 3)]),
    "comm_sites": ("top_op calls_per_step per_step_ns", [("c10d::allreduce_", 1, 30)]),
    "rank_slack": ("exposed_ns slack_ns", [(20, 0)]),
    "profiler_overhead": ("op_events frame_events memory_events runtime_events", [(7, 2, 0, 5)]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_query_gives_the_values_worked_out_by_hand(run, name):
    columns, rows = CASES[name][0].split(), CASES[name][1]
    expected = [
        tuple(
            v * US if column.endswith("_ns") else v for column, v in zip(columns, row, strict=True)
        )
        for row in rows
    ]
    assert run.query(name).select(columns).rows() == expected


def test_a_gap_is_charged_to_each_piece_of_host_code(run):
    sql = "SELECT cause, name, dur_ns // 1000 FROM idle_causes WHERE start_ns >= 110000"
    assert run.sql(f"{sql} ORDER BY start_ns LIMIT 5").rows() == [
        ("launch", "aten::copy_", 2),
        ("launch", None, 3),
        ("input", "enumerate(DataLoader)#X", 30),
        ("launch", None, 1),
        ("launch", "aten::add", 4),
    ]


@pytest.mark.parametrize(
    ("often", "once", "has_workers"),
    [("MultiProcessing", "SingleProcess", True), ("SingleProcess", "MultiProcessing", False)],
)
def test_of_two_loaders_the_one_with_more_time_counts(tmp_path, often, once, has_workers):
    """Three fetches of 40 µs outweigh one of 100 µs, as training outweighs validation."""
    fetches = [(often, 0, 40), (often, 50, 40), (often, 100, 40), (once, 150, 100)]
    events = [
        event("user_annotation", f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__", *time)
        for kind, *time in fetches
    ]
    with dltoolkit.open(write_trace(tmp_path / "t.json", events)) as opened:
        assert opened.query("main_loaders")["has_workers"].to_list() == [has_workers]


def test_parameters(run):
    assert run.query("device/short_kernels", max_ns=25_000)["calls"].sum() == 2
    with pytest.raises(dltoolkit.QueryError, match="must be a number"):
        run.query("short_kernels", max_ns="1; DROP TABLE x")
    with pytest.raises(dltoolkit.QueryError, match="no parameter 'limit'"):
        run.query("short_kernels", limit=1)
    with pytest.raises(dltoolkit.QueryError, match="Did you mean 'time_by_op'"):
        run.query("time_by_ops")
