"""An export reads back as the run that it came from, here and in the real trace_processor."""

import io
import json
from collections import Counter

import pytest
from perfetto.trace_processor import TraceProcessor
from perfetto_support import contents, encode

import dltoolkit
from dltoolkit.common.errors import QueryError
from dltoolkit.common.resources import Resources
from dltoolkit.ingest.perfetto.shell import serving
from dltoolkit.ingest.stage import Options, Stage
from dltoolkit.report.export import Mark, write_pftrace

BASE_NS = 1_700_000_000 * 10**9
_WALL = "x.start_ns + coalesce(base_ns, 0)"
SAME = [
    f"""SELECT x.rank, kind, name, {_WALL}, dur_ns, device, stream, op, step, phase, source_file,
        launch_dur_ns FROM device_events x JOIN traces USING (trace_id)""",
    f"""SELECT x.rank, name, {_WALL}, dur_ns, self_ns, device_ns, step, input_dims
        FROM ops x JOIN traces USING (trace_id)""",
    f"SELECT x.rank, step, {_WALL}, dur_ns FROM steps x JOIN traces USING (trace_id)",
    "SELECT rank, device, busy_ns, span_ns FROM device_summary",
]


def _export(run, steps=None, marks=()):
    file = io.BytesIO()
    write_pftrace(run._catalog, file, steps, marks)
    return file.getvalue()


def _marks(run):
    """Two on each rank, which overlap without nesting and outlast the run."""
    return [
        Mark(rank, trace_id, start_ns + late_ns, 10**12, "Slow", {"fix": "Hurry."})
        for trace_id, rank, start_ns in run.sql(
            "SELECT trace_id, rank, start_ns FROM traces"
        ).rows()
        for late_ns in (0, 1000)
    ]


def _assert_same(run, back):
    for select in SAME:
        assert Counter(back.sql(select).rows()) == Counter(run.sql(select).rows()), select


def _x(category, name, ts, dur, tid=1, pid=9, **args):
    keys = ("ph", "cat", "name", "ts", "dur", "pid", "tid", "args")
    return dict(zip(keys, ("X", category, name, ts, dur, pid, tid, args), strict=True))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Two ranks with the same pid and bases 5 µs apart. A kernel runs in the step after its own."""
    folder = tmp_path_factory.mktemp("job")
    for rank in (0, 1):
        events = [_x("python_function", "train.py(3): main", 0, 400)]
        for step in (1, 2, 3):
            at, flow = 100 * step, {"cat": "ac2g", "name": "ac2g", "id": step}
            events += [
                _x("user_annotation", f"ProfilerStep#{step}", at, 100),
                _x("cpu_op", "aten::mm", at, 20, **{"Input Dims": [[2, 3], []], "x": None}),
                _x("cuda_runtime", "cudaLaunchKernel", at + 5, 5, correlation=step),
                _x("cpu_op", "aten::add", at + 20, 20),
                _x("user_annotation", "straddles", at + 30, 20, on=True, share=0.5),
                _x("kernel", f"gemm{step}", at + 110, 30, tid=7, pid=0, correlation=step),
                flow | {"ph": "s", "ts": at + 5, "pid": 9, "tid": 1},
                flow | {"ph": "f", "bp": "e", "ts": at + 110, "pid": 0, "tid": 7},
            ]
        trace = {
            "distributedInfo": {"rank": rank, "world_size": 2},
            "deviceProperties": [{"id": 0, "name": "A100"}],
            "baseTimeNanoseconds": BASE_NS + 5000 * rank,
            "traceEvents": events,
        }
        (folder / f"rank{rank}.json").write_text(json.dumps(trace))
    return folder


@pytest.mark.parametrize("part", ["", "rank1.json"])
def test_a_job_reads_back(opened, job, part):
    with dltoolkit.open(job / part) as run:
        back = opened(_export(run, marks=_marks(run)), strict=True)
        _assert_same(run, back)
        for select in ("SELECT count(*) FROM events", "SELECT count(*) FROM flows"):
            assert back.sql(select).item() == run.sql(select).item() > 0
    assert back.warnings == []
    assert back.sql("SELECT world_size, name FROM traces, devices").rows() == [(2, "A100")]
    names = back.sql("SELECT rank, process_name FROM threads").rows()
    assert all(name.startswith(f"rank {rank}: ") for rank, name in names)
    args = back.sql("SELECT args FROM events WHERE name IN ('straddles', 'aten::mm')")["args"]
    assert {json.dumps(json.loads(a) | {"rank": 0}) for a in args} == {
        '{"on": true, "share": 0.5, "rank": 0}',
        '{"Input Dims": [[2, 3], []], "x": null, "rank": 0}',
    }


def test_steps_bring_the_device_work_that_they_launched(opened, job):
    with dltoolkit.open(job) as run:
        back = opened(_export(run, steps=[2]))
    assert back.sql(
        f"SELECT rank, name, start_ns - {BASE_NS}, op, step, source_file FROM kernels ORDER BY 1"
    ).rows() == [
        (0, "gemm2", 310_000, "aten::mm", 2, "train.py"),
        (1, "gemm2", 315_000, "aten::mm", 2, "train.py"),
    ]
    assert back.sql("SELECT count(*), max(dur_ns) FROM events").row(0) == (14, 100_000)
    assert back.sql("SELECT count(*) FROM flows").item() == 2


def test_marks_outside_the_steps_are_left_out(job):
    with dltoolkit.open(job / "rank0.json") as run:
        trace_id = run.sql("SELECT trace_id FROM traces").item()
        marks = [Mark(0, trace_id, n * 100_000, 100_000, f"mark{n}", {}) for n in (1, 2)]
        data = _export(run, [2], marks)
    assert (b"mark1" in data, b"mark2" in data) == (False, True)


def test_an_unknown_step_is_refused(job):
    with dltoolkit.open(job) as run, pytest.raises(QueryError, match=r"no step 9.*from 1 to 3"):
        _export(run, steps=[1, 9])


def test_counters_instants_and_unfinished_slices(opened):
    event = "timestamp: {} track_event {{ track_uuid: {} type: TYPE_{} }}".format
    run = opened(
        encode(
            'track_descriptor { uuid: 2 name: "Power" counter {} }',
            event(1, 1, 'SLICE_BEGIN name: "open"'),
            event(2, 1, 'SLICE_BEGIN name: "closed"'),
            event(3, 1, 'INSTANT name: "now"'),
            event(4, 1, "SLICE_END"),
            event(5, 2, "COUNTER double_counter_value: 2.5"),
        )
    )
    found = contents(opened(_export(run)))
    assert set(found["slices"]) == {("open", 1, -1), ("closed", 2, 2), ("now", 3, 0)}
    assert found["counters"] == {("Power", 5, 2.5): 1}


@pytest.mark.parametrize("name", ["partial_2of128", "science/particle_transformer_batch2.json.gz"])
def test_real_runs_read_back_and_load_in_trace_processor(
    corpus, trace_processor, opened, tmp_path, name
):
    with dltoolkit.open(corpus / "traces" / name) as run:
        data = _export(run, marks=(marks := _marks(run)))
        _assert_same(run, opened(data, strict=True))
        events = run.sql(f"SELECT name, {_WALL}, dur_ns FROM events x JOIN traces USING (trace_id)")
        flows = run.sql("SELECT count(*) FROM flows WHERE from_id <> to_id").item()
    stage = Stage(name, None, tmp_path, Resources(), Options())
    with (
        serving(str(trace_processor), stage) as address,
        TraceProcessor(io.BytesIO(data), addr=address) as engine,
    ):

        def rows(select):
            return [tuple(vars(row).values()) for row in engine.query(select)]

        assert rows("SELECT name FROM stats WHERE value > 0 AND severity <> 'info'") == []
        slices = "FROM slice s JOIN track t ON t.id = track_id WHERE t.name"
        work = rows(f"SELECT s.name, ts, dur {slices} NOT GLOB 'Findings*'")
        assert Counter(work) == Counter(events.rows())
        assert rows(f"SELECT dur {slices} GLOB 'Findings*'") == [(10**12,)] * len(marks)
        assert rows("SELECT count(*) AS n FROM flow") == [(flows,)]
