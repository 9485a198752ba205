"""Memory snapshots: public ones against independent values, and made-up ones worked out by hand."""

import json
import pickle
import random
import shutil
import tracemalloc

import pytest
from made_up_snapshot import BUILDING, MB, START_US, Allocator, forward, loop, training
from support import analyze, event, kernel, launch, rules_of, select, write_trace

import dltoolkit
from dltoolkit.common.errors import TraceError
from dltoolkit.db import database
from dltoolkit.ingest.snapshot.history import replay
from dltoolkit.ingest.snapshot.plain_pickle import RefusedError, loads
from dltoolkit.ingest.source import open_source
from dltoolkit.store import stamps


def text(result):
    return " ".join(str(result).split())


def test_public_snapshots_have_their_reference_values(corpus):
    folder = corpus / "other_profilers"
    if not folder.is_dir():
        pytest.skip("the corpus has no snapshots")
    references = json.loads((folder / "reference.json").read_text())
    names = [name for name in references if name.startswith("snapshots/")]
    assert len(names) == 12
    for name in names:
        known = references[name]
        with dltoolkit.open(folder / name, strict=True) as run:
            assert run.sql("SELECT peak_bytes, reserved_bytes FROM memory_peaks").rows() == [
                (known["peak_allocated_bytes"], known["peak_reserved_bytes"])
            ]
            columns = "earlier_bytes, allocated_bytes, allocated_bytes + rounding_bytes"
            keys = ("live_before_history", "final_allocated", "final_block", "final_reserved")
            state = f"SELECT {columns}, reserved_bytes, largest_free_bytes FROM memory_snapshots"
            assert run.sql(state).rows() == [
                tuple(known[f"{key}_bytes"] for key in (*keys, "final_largest_free_block"))
            ]
            lines = run.sql(
                "SELECT parse_filename(source_file, 'both_slash'), source_line, sum(bytes)::BIGINT "
                "FROM memory_at_peak GROUP BY ALL"
            ).rows()
        assert (None, None, known["bytes_without_user_frame_at_peak"]) in [*lines, (None, None, 0)]
        assert sum(line[2] for line in lines) == known["peak_allocated_bytes"]
        for top in filter(None, (known["top_frame"], known["second_frame"])):
            assert (top["file"], top["line"], top["bytes"]) in lines


def test_the_peak_has_its_roles_and_lines(tmp_path):
    path = training(activation=300 * MB).save(tmp_path / "snapshot.pickle")
    report = analyze(path)
    assert (report.basis, report.findings, report.snapshot.steps) == ("memory", [], 4)
    assert report.verdict.startswith("Memory on cuda:0 peaks at 1.6 GB, in the backward pass.")
    assert {holder.label: holder.bytes // MB for holder in report.snapshot.roles} == {
        "parameters": 200,
        "optimizer state": 400,
        "activations": 600,
        "temporaries": 300,
        "gradients": 100,
    }
    assert "400 MB the backward pass" in text(report)
    assert "300 MB /job/model.py:12 in forward" in text(report)
    assert "model.py:12" in report.to_markdown()
    with dltoolkit.open(path) as run:
        assert "optimizer state" in run.to_html()


def test_what_is_older_than_the_history_counts(tmp_path):
    gpu = Allocator()
    gpu.alloc(500 * MB, BUILDING), gpu.alloc(70 * MB)
    gone = gpu.alloc(200 * MB)
    gpu.events.clear()
    gpu.free(gpu.alloc(30 * MB, forward(3)), gone)
    path = gpu.save(tmp_path / "snapshot.pickle")
    assert select(path, "SELECT origin, role, bytes FROM memory_at_peak") == [
        ("snapshot", "parameter", 500 * MB),
        ("earlier", None, 270 * MB),
        ("allocation", "temporary", 30 * MB),
    ]


def test_a_leak_is_found_in_training_and_in_inference(tmp_path):
    (finding,) = analyze(training(leak=5 * MB).save(tmp_path / "train.pickle")).findings
    assert (finding.rule, finding.saving_bytes, finding.source.line) == (
        "memory-growth",
        5 * MB,
        21,
    )
    gpu = Allocator()
    for _ in range(6):
        gpu.free(gpu.alloc(9 * MB, forward(1)))
        gpu.alloc(2 * MB, forward(2))
    (finding,) = analyze(gpu.save(tmp_path / "infer.pickle")).findings
    assert (finding.saving_bytes, finding.source.line) == (2 * MB, 2)


def test_the_layers_of_one_forward_pass_are_no_leak(tmp_path):
    gpu = Allocator()
    for line in (1, *(2, 3) * 12):
        gpu.alloc(9 * MB, forward(line))
    report = analyze(gpu.save(tmp_path / "snapshot.pickle"))
    assert (report.findings, report.snapshot.steps) == ([], 0)


@pytest.mark.parametrize(
    ("layout", "device_free", "advice"),
    [
        ({"gap": 40 * MB}, 10 * MB, "240 MB was free in the allocator's cache, but in pieces"),
        ({"gap": 30 * MB}, 30 * MB, "in pieces. The device had 30 MB more"),
        ({"gap": 40 * MB, "expandable": True}, 10 * MB, "The model's own tensors"),
        ({}, 10 * MB, "The model's own tensors"),
        ({}, 900 * MB, "so a limit refused it"),
    ],
)
def test_a_failure_is_explained(tmp_path, layout, device_free, advice):
    gpu = training(steps=1)
    gpu.fail(200 * MB, device_free, forward(11))
    report = analyze(gpu.save(tmp_path / "snapshot.pickle", **layout))
    (finding,) = (f for f in report.findings if f.rule == "out-of-memory")
    assert report.verdict.startswith("Memory ran out on cuda:0 when 200 MB more was asked for.")
    assert "aten::addmm asked for 200 MB while tensors held 600 MB" in finding.detail
    assert finding.source.line == 11 and advice in finding.fix


def test_cache_is_told_from_fragments_on_the_fullest_device(tmp_path):
    small, large = Allocator(), Allocator()
    small.alloc(MB), large.alloc(50 * MB)
    unused = {"device": 1, "address": 0, "total_size": 20 * MB}
    unused["blocks"] = [{"size": 20 * MB, "state": "inactive"}]
    segments = [*small.segments(), *large.segments(1, gap=7 * MB), unused]
    path = tmp_path / "snapshot.pickle"
    path.write_bytes(pickle.dumps({"segments": segments, "device_traces": []}))
    said = text(analyze(path))
    assert "2 devices, of which cuda:1 is shown" in said and "the peak is unknown" in said
    assert "20 MB was cache that can be released and 7 MB was in fragments" in said


def test_two_snapshots_are_compared_by_line(tmp_path):
    paths = (training(activation=n * MB).save(tmp_path / f"{n}.pickle") for n in (300, 200))
    difference = dltoolkit.diff(*paths)
    assert difference.verdict.startswith("Peak memory fell by 300 MB (19%), from 1.6 GB to 1.3 GB.")
    assert "300 MB 200 MB -100 MB /job/model.py:11" in text(difference)
    assert difference.gate(5).outcome == "cannot-tell"
    assert "1.6 GB → 1.3 GB" in difference.to_html()


def test_ranks_are_one_run_and_other_snapshots_are_not(tmp_path):
    for rank in (0, 1):
        training(activation=(200 + 100 * rank) * MB).save(tmp_path / f"memory_rank{rank}.pickle")
    assert "2 ranks, of which rank 1 is shown" in text(analyze(tmp_path))
    training(steps=2).save(tmp_path / "other.pickle")
    with pytest.raises(TraceError, match="2 unrelated runs"):
        dltoolkit.open(tmp_path)


def test_a_snapshot_adds_memory_to_the_trace_beside_it(tmp_path):
    events = [event("cpu_op", "aten::mm", 0, 9), launch(1, 1), kernel("gemm", 5, 900, 1)]
    devices = [{"id": 0, "name": "GPU", "totalGlobalMem": 1700 * MB}]
    header = {"baseTimeNanoseconds": START_US * 1000, "deviceProperties": devices}
    write_trace(tmp_path / "trace.json", events, **header)
    training(activation=300 * MB).save(tmp_path / "memory.pickle")
    report = analyze(tmp_path)
    assert (report.basis, report.peak_memory.bytes) == ("device", 1600 * MB)
    assert "memory-pressure" in rules_of(report) and report.snapshot.roles
    assert analyze(tmp_path / "trace.json").snapshot is None


def test_a_trace_keeps_its_own_allocations_and_gains_the_later_failure(tmp_path):
    memory = {"Device Type": 1, "Device Id": 0, "Addr": 1, "Bytes": MB, "Total Allocated": MB}
    note = event("cpu_instant_event", "[memory]", 2, 0, **memory) | {"ph": "i"}
    events = [event("cpu_op", "aten::mm", 0, 9), launch(1, 1), kernel("gemm", 5, 900, 1), note]
    write_trace(tmp_path / "trace.json", events, baseTimeNanoseconds=START_US * 1000)
    gpu = training()
    gpu.alloc(300 * MB, forward(11))
    gpu.fail(200 * MB, 10 * MB, forward(12))
    gpu.save(tmp_path / "memory.pickle")
    assert select(tmp_path, "SELECT sum(bytes) FROM tensors") == [(MB,)]
    report = analyze(tmp_path)
    (finding,) = (f for f in report.findings if f.rule == "out-of-memory")
    assert finding.detail == (
        "aten::addmm asked for 200 MB while tensors held 900 MB. Most of that: 400 MB of optimizer "
        "state, 300 MB of other tensors and 200 MB of parameters."
    )
    assert report.peak_memory is None  # The trace's is not the job's.


def test_a_store_needs_no_file_and_has_nothing_of_the_environment(tmp_path, monkeypatch):
    content = training().content()
    content["allocator_settings"] = {"PYTORCH_CUDA_ALLOC_CONF": "hush-hush"}
    content["external_annotations"] = [{"name": "hush-hush", "stage": "START", "time_us": 1}]
    for entry in content["device_traces"][0]:
        entry["user_metadata"] = entry["compile_context"] = "hush-hush"
    (tmp_path / "in").mkdir()
    (tmp_path / "in/snapshot.pickle").write_bytes(pickle.dumps(content))
    dltoolkit.ingest_into(tmp_path / "in/snapshot.pickle", tmp_path / "store")
    shutil.rmtree(tmp_path / "in")
    monkeypatch.setattr(stamps, "tables", lambda: "newer")
    with dltoolkit.open(tmp_path / "store") as run:
        assert run.analyze().peak_memory.bytes == 900 * MB
    assert "newer" in next((tmp_path / "store").glob("runs/*/run.json")).read_text()
    with database.temporary() as db:
        for table in (tmp_path / "store").rglob("*.parquet"):
            assert "hush" not in str(db.sql(f"FROM {database.read_parquet([table])}").fetchall())


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_pickle_that_names_anything_is_refused(tmp_path, protocol):
    content, path = training(1).content(), tmp_path / "snapshot.pickle"
    assert loads(pickle.dumps(content, protocol)) == json.loads(json.dumps(content))
    for value in (Planted(tmp_path / "ran"), len, dict):
        path.write_bytes(pickle.dumps(content | {"extra": value}, protocol))
        with pytest.raises(TraceError, match=r"snapshot\.pickle: names a Python class or function"):
            dltoolkit.open(path)
    assert not (tmp_path / "ran").exists()


def test_a_cut_file_says_so(tmp_path):
    path = training().save(tmp_path / "snapshot.pickle")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(TraceError, match="cut off after 2,000 bytes"):
        dltoolkit.open(path)


def test_a_history_that_lacks_events_is_doubted(tmp_path):
    gpu = training(1)
    gpu.events.remove(next(e for e in gpu.events if e["action"] == "free_completed"))
    assert "the peak may be wrong" in analyze(gpu.save(tmp_path / "s.pickle")).warnings[0]


def test_small_files_cannot_ask_for_much(tmp_path):
    tracemalloc.start()
    for data in (b"}r\xff\xff\xff\x7f.", b"X\xff\xff\xff\xff.", b"}" * 10**6, b"(" * 10**6):
        with pytest.raises(RefusedError):
            loads(b"\x80\x04" + data)
    assert tracemalloc.get_traced_memory()[1] < 10 * MB
    tracemalloc.stop()
    events = [{"action": "alloc", "addr": 1, "size": 1, "frames": loop(1)}] * 1000
    path = tmp_path / "snapshot.pickle"
    path.write_bytes(pickle.dumps({"segments": [], "device_traces": [events] * 1000}))
    with pytest.raises(TraceError, match="lists repeat each other"):
        dltoolkit.open(path)


def test_seeded_damage_gives_records_or_a_refusal(tmp_path):
    gpu, path, chance = training(2), tmp_path / "snapshot.pickle", random.Random(1)
    gpu.fail(MB, 0)
    whole, outcomes = gpu.save(path).read_bytes(), set()
    with database.temporary() as db:
        for _ in range(300):
            data = bytearray(whole)
            for _ in range(chance.randint(1, 3)):
                at = chance.randrange(len(data))
                data[at : at + chance.choice([0, 1, 1, 1, 9])] = chance.randbytes(1)
            path.write_bytes(data)
            try:
                with open_source(path) as source:
                    replay(source, "snapshot", db, tmp_path / "records")
                outcomes.add("read")
            except TraceError:
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}
