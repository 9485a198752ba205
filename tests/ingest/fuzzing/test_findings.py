"""Damage that once ended in a traceback, a hang or a full memory.

The long runs are sized so that quadratic work would take minutes.
"""

import json
import random
from unittest import mock

import pytest
from execution_traces import tensor, write_pair
from google.protobuf.message import DecodeError
from ingest.fuzzing import seeds, targets
from ingest.jit import compile_logs as logs
from ingest.xplane import xspace
from support import event, kernel, select, write_trace

import dltoolkit
from dltoolkit.analyses import all_analyses
from dltoolkit.analyses.algebra.graph import FormulaGraph, Op
from dltoolkit.analyses.algebra.nodes import Node
from dltoolkit.analyses.algebra.views import View
from dltoolkit.analyses.algebra.xla_masks import Masks
from dltoolkit.db import database
from dltoolkit.ingest.chrome import repair
from dltoolkit.ingest.chrome.ledger import Ledger
from dltoolkit.ingest.chrome.scan import Scanner
from dltoolkit.ingest.enrich.dataflow import reader, tables
from dltoolkit.ingest.enrich.dataflow.signatures import signature
from dltoolkit.ingest.enrich.jit import dynamo, log, provenance
from dltoolkit.ingest.enrich.recording.files import read_notes
from dltoolkit.ingest.xplane import shred
from dltoolkit.models.costs.inductor_cpp import kernel_costs
from dltoolkit.models.hlo import Program
from dltoolkit.models.hlo.messages import Proto
from dltoolkit.report.page import names
from dltoolkit.store.catalog import Catalog
from dltoolkit.store.layout import read_runs

LONG = 500_000


def test_long_words_in_names():
    word = "a" * LONG
    assert names.brief(word).startswith("aaa")
    assert names.brief_path(f"{word} {word}/b/c") == f"{word} …/b/c"


def test_long_words_in_a_compile_log():
    word = "a" * LONG
    code = f"""cpp_fused_0 = async_compile.cpp('''{word} float* in_ptr0)''')
    # Source Nodes: [y], Original ATen: [{word}, aten.mul]
    buf0 = empty_strided((1, ))
    cpp_fused_0(buf0)"""
    assert [call.aten for call in provenance.calls(log.InductorGraph(code=code))] == [["mul"]]
    assert kernel_costs(code)["cpp_fused_0"][0].bytes == 4
    guards = f"{'1' * LONG}\n0/0: x{' ' * LONG}y"
    assert dynamo._logged(log.Compile("0/1", failed_guards=guards), 0)["reason"].strip() == "x"


@pytest.mark.parametrize("filler", [" ", ","])
def test_long_runs_in_a_schema(filler):
    schema = f"f({filler * (LONG // 10)}?, Tensor(a!) out) -> Tensor"
    assert signature("f", schema).names == ("out",)


def test_blank_space_after_the_events(tmp_path):
    text = json.dumps([event("cpu_op", "aten::mm", 1, 5)])
    (path := tmp_path / "t.json").write_text(f'{{"traceEvents": {text}{" " * LONG}, "key": 7}}')
    assert select(path, "SELECT metadata FROM traces") == [('{"key":7}',)]


def test_a_list_of_many_traces_is_refused(tmp_path):
    (path := tmp_path / "t.json").write_text(json.dumps({"ranks": [{"traceEvents": []}] * 100_000}))
    with pytest.raises(dltoolkit.TraceError, match="not a trace"):
        targets.scanner(path, random.Random(0))


def test_many_events_that_no_reading_repairs(monkeypatch):
    monkeypatch.setattr(repair, "MAX_VAIN_SEARCHES", 1)
    quoted = b",".join(b'"k%d":"f("x", "y")"' % number for number in range(8))
    hopeless = b'{"ph":"X","args":{%s,"a":True}},' % quoted
    with mock.patch.object(repair, "value_end", wraps=repair.value_end) as attempts:
        kept = Scanner(0, Ledger()).feed(hopeless * 10 + b'{"ph":"X","name":"a"b"}]', last=True)
    assert json.loads(kept) == [{"ph": "X", "name": 'a"b'}]
    assert attempts.call_count < repair.MAX_ATTEMPTS + 10 * repair.FEW_ATTEMPTS


def test_text_with_a_block_of_zeros_reaches_sql():
    text = "'a" + "\0" * 4096 + "b'\0"
    with database.temporary() as db:
        assert database.scalar(db, f"SELECT {database.literal(text)}") == text


def test_an_xplane_event_of_endless_fields(monkeypatch):
    monkeypatch.setattr("dltoolkit.ingest.protobuf.bulk.MAX_FIELDS", 10)
    fields = shred.shred(shred.binary([xspace.number(1, 5) * count for count in (10, LONG)]))
    assert fields.bad.tolist() == [False, True]
    assert fields.dense(1).tolist() == [5, 0]


@pytest.mark.parametrize(
    ("line", "metrics"),
    [
        (5, {"start_time_us": None, "start_time": float("nan")}),
        (5, {"duration_us": None, "entire_frame_compile_time_s": float("inf")}),
        (2**64, {}),
    ],
)
def test_impossible_numbers_in_a_compile_log(tmp_path, line, metrics):
    (path := tmp_path / "log").write_text(str(logs.Log().start("0/0", line=line).end(**metrics)))
    with pytest.raises(dltoolkit.TraceError, match="damaged in line"):
        log.read_log(path)


def test_a_compile_log_from_windows(tmp_path):
    text = str(logs.Log().start("0/0").graph_break(8, "a branch").end())
    (path := tmp_path / "log").write_text(text, newline="\r\n")
    assert provenance.files_in(compile_ := log.read_log(path)[0]) == {logs.FILE}
    assert compile_.breaks[0].startswith(f"Graph break in user code at {logs.FILE}:8\n")


def test_a_rank_with_a_decimal_point(tmp_path):
    job = {"rank": 1.0, "world_size": 20.0}
    path = write_trace(tmp_path / "t.json", [event("cpu_op", "a", 1, 5)], distributedInfo=job)
    assert select(path, "SELECT rank, world_size FROM traces") == [(1, 20)]


def test_an_impossible_size_in_a_recordings_notes(tmp_path):
    memory = {"older": [{"device": "cpu", "bytes": 2**61}], "keepers": [], "graph_links": []}
    notes = {"dltoolkit_recording": 1, "trace": {"path": "t", "sha256": ""}, "memory": memory}
    (path := tmp_path / "notes").write_text(json.dumps(notes))
    with pytest.raises(dltoolkit.TraceError, match=r"is damaged.*bytes"):
        read_notes(path)


def test_an_infinite_id_ends_an_execution_trace(tmp_path):
    write_pair(tmp_path, [("aten::t", [tensor(1)], [tensor(1)])] * 3)
    path = tmp_path / "graph.json"
    path.write_text(path.read_text().replace('"id": 13', '"id": 1e999'))
    assert "damaged after 2 calls" in reader.read(path).warning


@pytest.mark.parametrize(
    "change",
    [
        {"values": [1, 1, 0, 2**40, "four", "cpu"], "shapes": [2**20, 2**20]},
        {"shapes": [2**40, 2], "strides": [[1], 1]},
        {"shapes": [2**30, 2**30]},
        {"shapes": [-256, 256]},
    ],
)
def test_impossible_tensors_in_an_execution_trace(tmp_path, change):
    write_pair(tmp_path, [("aten::t", [tensor(1) | change], [])])
    with pytest.raises(dltoolkit.TraceError, match="impossible tensors"):
        tables.load(None, tmp_path / "graph.json")


@pytest.mark.parametrize("sizes", [[2] * LONG, [2**62] * 250, [8, -1]])
def test_impossible_arrays_in_a_program(sizes):
    proto = Proto()
    shape = proto.module.computations.add().instructions.add().shape
    shape.tuple_shapes.add(element_type=11, dimensions=sizes)
    with pytest.raises(DecodeError):
        Program("jit_f", proto.SerializeToString())


@pytest.mark.parametrize(("shape", "kind"), [((4, 4), "band"), ((4,), "other")])
def test_a_mask_is_applied_only_to_an_array_of_its_shape(shape, kind):
    def view(number, shape=(4, 4)):
        return View((number, 0), shape, (4, 1)[-len(shape) :], 0, "float32", len(shape))

    def op(name, inputs, output):
        return Op(
            "other", Node({"name": name, "arguments": None, "phase": None}), inputs, output, {}
        )

    masks, mask, zeros = Masks(graph := FormulaGraph(True, None)), view(1), view(2)
    graph.add(op("compare", [], [mask]))
    masks.tests[mask.value], masks.numbers[zeros.value] = ("EQ", 0), 0
    masks.apply(selection := op("select", [mask, view(3, shape), zeros], [view(4)]))
    assert selection.kind == kind


def test_impossible_times_and_sizes_count_nowhere(tmp_path):
    since_1970_us = 1_790_000_000 * 10**6
    events = [kernel("gemm", 1, 5), *(kernel("gemm", 0, since_1970_us) for _ in range(6))]
    for start, size in enumerate([2**63 - 1, 2**63 - 1, -5, 64], 10):
        events.append(kernel("Memcpy HtoD", start, 1, category="gpu_memcpy", bytes=size))
    path = write_trace(tmp_path / "t.json", events, baseTimeNanoseconds=2**63 - 1)
    with dltoolkit.open(path) as run:
        totals = "SELECT sum(dur_ns), sum(bytes), (SELECT base_ns FROM traces) FROM device_events"
        assert run.sql(totals).rows() == [(9000, 64, None)]
        assert any("without timing: 6." in warning for warning in run.warnings)


def test_a_sum_that_still_overflows_is_refused_by_name(tmp_path):
    events = [event("cpu_op", "aten::mm", 0, 3 * 10**13, tid=tid) for tid in range(400)]
    dltoolkit.ingest_into(write_trace(tmp_path / "t.json", events), tmp_path / "store")
    catalog = Catalog(read_runs(tmp_path / "store"), all_analyses())
    with pytest.raises(dltoolkit.TraceError, match=r"t\.json: holds impossible values"):
        catalog.rows("SELECT sum(dur_ns)::BIGINT FROM ops")
    catalog.close()


def test_the_fuzzer_reads_a_sound_file_and_refuses_a_foreign_one(tmp_path):
    (seed,) = seeds.of(write_trace(tmp_path / "t.json", [event("cpu_op", "aten::mm", 1, 5)]))
    assert seed.kind == "chrome-json"
    for target in (targets.scanner, targets.staging):
        (path := tmp_path / "copy").write_bytes(seed.data)
        target(path, random.Random(0))
        path.write_bytes(seed.data.replace(b"traceEvents", b"other"))
        with pytest.raises(dltoolkit.TraceError):
            target(path, random.Random(0))
