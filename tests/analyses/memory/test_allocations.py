"""Allocator events: constructed traces worked out by hand, and real ones against their own JSON."""

import gzip
import hashlib
import json
import shutil

import duckdb
import pytest
from support import US, analyze, event, kernel, launch, rules_of, select, write_trace

from dltoolkit.ingest.enrich.memory import storages

MB = 1_000_000


class Allocator:
    """Writes the events of a synthetic GPU."""

    def __init__(self, earlier=0, addresses=True, device=0):
        self.events, self.total, self.sizes = [], earlier, {}
        self.addresses, self.device = addresses, device

    def note(self, ts, size, name="[memory]", **args):
        args |= {"Device Type": 1, "Device Id": self.device, "Bytes": size}
        if self.addresses:
            args |= {"Total Allocated": self.total}
        else:
            del args["Addr"]
        self.events.append({"ph": "i", "name": name, "pid": 1, "tid": 1, "ts": ts, "args": args})

    def allocate(self, ts, address, size):
        self.total += size
        self.sizes[address] = size
        self.note(ts, size, Addr=address)

    def free(self, ts, address, size=None):
        size = size or self.sizes.pop(address)
        self.total -= size
        self.note(ts, -size, Addr=address)


def training_step():
    gpu = Allocator(earlier=1000)
    gpu.free(5, 99, size=200)
    gpu.allocate(12, 1, 100)  # The batch.
    gpu.allocate(23, 2, 400)  # Saved for the backward pass.
    gpu.allocate(25, 3, 50)
    gpu.free(27, 3)
    gpu.allocate(43, 3, 300)  # The gradient, at an address that is used again: the peak.
    gpu.free(48, 2)
    gpu.allocate(63, 2, 20)  # Momentum.
    stated = {"Concrete Inputs": ["[10, 10]", "6", "", "", "", ""]}
    return [
        *gpu.events,
        event("user_annotation", "ProfilerStep#1", 0, 100),
        event("user_annotation", "enumerate(DataLoader)#X", 10, 5),
        event("cpu_op", "aten::stack", 11, 3),
        event("python_function", "train.py(7): forward", 19, 12),
        event("python_function", "nn.Module: Linear_0", 20, 10),
        event("cpu_op", "aten::linear", 21, 8),
        event("cpu_op", "aten::empty", 22, 2, **stated),
        event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 40, 10),
        event("cpu_op", "aten::mm", 42, 3),
        event("user_annotation", "Optimizer.step#SGD.step", 60, 10),
        event("cpu_op", "aten::clone", 62, 3),
    ]


def test_each_life_has_its_producer_role_and_place_in_the_peak(tmp_path):
    path = write_trace(tmp_path / "t.json", training_step())
    columns = "bytes, producer, role, born_ns, freed_ns, live_at_peak"
    assert select(path, f"SELECT {columns} FROM tensors ORDER BY tensor_id") == [
        (100, "aten::stack", "input", 12 * US, None, True),
        (400, "aten::linear", "activation", 23 * US, 48 * US, True),
        (50, "aten::linear", "temporary", 25 * US, 27 * US, False),
        (300, "aten::mm", "gradient", 43 * US, None, True),
        (20, "aten::clone", "optimizer state", 63 * US, None, False),
        (800, None, None, None, None, True),
    ]
    assert select(
        path, "SELECT shape, dtype, module, source_line FROM tensors WHERE bytes = 400"
    ) == [([10, 10], "float32", "Linear_0", 7)]
    assert select(path, "SELECT peak_bytes, peak_ns, net_growth_bytes FROM memory_peaks") == [
        (1600, 43 * US, 220)
    ]
    assert select(path, "SELECT list(net_bytes ORDER BY sequence) FROM memory_timeline") == [
        ([-200, -100, 300, 350, 300, 600, 200, 220],)
    ]
    assert select(path, "SELECT role, bytes, share FROM memory_by_role") == [
        (None, 800, 0.5),
        ("activation", 400, 0.25),
        ("gradient", 300, 0.1875),
        ("input", 100, 0.0625),
    ]
    assert select(path, "SELECT bytes FROM memory_by_module WHERE module = 'Linear_0'") == [(400,)]
    by_source = "SELECT tensors, allocated_bytes, peak_bytes, kept_bytes FROM memory_by_source"
    assert select(path, f"{by_source} WHERE source_line = 7") == [(2, 450, 400, 0)]


def test_a_free_that_was_not_recorded_cannot_break_the_sum(tmp_path):
    gpu = Allocator()
    gpu.allocate(1, 1, 500)
    gpu.total -= 500
    gpu.allocate(2, 2, 700)
    gpu.free(3, 2)
    path = write_trace(tmp_path / "t.json", [*gpu.events, event("cpu_op", "aten::mm", 0, 5)])
    assert select(path, "SELECT sum(bytes) FROM tensors WHERE live_at_peak") == [(700,)]
    assert any("frees on cuda:0" in warning for warning in analyze(path).warnings)


def test_a_batch_from_a_worker_is_the_loaders(tmp_path):
    host = Allocator()
    host.allocate(3, 1, 100)
    loader = event("user_annotation", "enumerate(DataLoader)#X", 1, 5)
    events = [*host.events, loader, event("cpu_op", "aten::mm", 8, 5)]
    made = "SELECT producer, role FROM tensors WHERE origin = 'allocation'"
    assert select(write_trace(tmp_path / "t.json", events), made) == [("data loader", "input")]


def test_a_devices_rounded_blocks_find_their_storages():
    """One call makes two results of one size, a large one, and scratch that no storage explains."""
    with duckdb.connect() as db:
        db.execute("""
        CREATE TABLE lives AS SELECT *, 1 AS op_id, 'cuda:0' AS device, 'forward' AS phase,
            NULL::BIGINT AS storage_id, NULL::BIGINT[] AS shape, NULL::VARCHAR AS dtype,
            NULL::VARCHAR AS role, NULL::VARCHAR[] AS consumers, 0 AS views, 0 AS last_used_ns
        FROM (VALUES (1, 512, true), (2, 512, false), (3, 512, false), (4, 20971520, false),
            (5, 4096, false)) t(tensor_id, bytes, is_scratch);
        CREATE TABLE storages AS SELECT *, 1 AS op_id, 'cuda:0' AS device, true AS escapes,
            [bytes] AS shape, 'uint8' AS dtype, ['x'] AS consumers, 0 AS views, 0 AS last_used_ns,
            ['forward'] AS read_in
        FROM (VALUES (11, 400, 2), (10, 400, 1), (12, 20000000, 3)) t(storage_id, bytes, birth)""")
        db.execute(storages.MATCH)
        found = db.sql("SELECT list(storage_id ORDER BY tensor_id) FROM lives").fetchall()
    assert found == [([None, 10, 11, 12, None],)]


def test_a_block_of_impossible_size_is_left_out(tmp_path):
    gpu = Allocator()
    for address in (1, 2, 3):
        gpu.note(address, 1 << 62, Addr=address)
    gpu.allocate(4, 4, 700)
    path = write_trace(tmp_path / "t.json", [*gpu.events, event("cpu_op", "aten::mm", 0, 5)])
    assert select(path, "SELECT peak_bytes, net_growth_bytes FROM memory_peaks") == [(700, 700)]


def test_on_a_device_the_census_names_a_part_of_the_earlier_allocations(tmp_path):
    def file(name):
        path = write_trace(tmp_path / name, training_step())
        return {"path": name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest(), "steps": [1]}

    older = [
        {"device": "cuda:0", "bytes": 500, "address": 98, "role": "parameter"},
        {"device": "cuda:0", "bytes": 200, "address": 99, "role": "gradient", "freed_step": 1},
    ]
    notes = {
        "dltoolkit_recording": 1,
        "trace": file("timed.pt.trace.json"),
        "detail": file("detail/detail.pt.trace.json"),
        "memory": {"older": older, "keepers": [], "graph_links": []},
    }
    (tmp_path / "timed.dltoolkit.json").write_text(json.dumps(notes))
    columns = "origin, bytes, role, freed_ns, live_at_peak"
    assert select(tmp_path, f"SELECT {columns} FROM tensors WHERE born_ns IS NULL ORDER BY 2") == [
        ("census", 200, "gradient", 5 * US, False),
        ("earlier", 300, None, None, True),
        ("census", 500, "parameter", None, True),
    ]
    assert select(tmp_path, "SELECT net_bytes, peak_bytes FROM memory_by_step") == [(220, 1600)]


def loop(path, body, steps=4, **allocator):
    gpu, events = Allocator(earlier=100 * MB, **allocator), []
    for step in range(steps):
        at = 10_000 * step
        events += [
            event("user_annotation", f"ProfilerStep#{step}", at, 10_000),
            event("python_function", "train.py(7): predict", at + 1, 100),
            event("cpu_op", "aten::mm", at + 2, 50),
            launch(at + 40, step + 1),
            kernel("gemm", at + 50, 9_900, step + 1),
        ]
        body(gpu, step, at + 10)
    properties = [{"id": 0, "name": "GPU", "totalGlobalMem": 1000 * MB}]
    return write_trace(path / "t.json", events + gpu.events, deviceProperties=properties)


def leak(gpu, step, at):
    gpu.allocate(at, step, 3 * MB)


def test_a_leak_is_found_and_the_run_is_not_called_healthy(tmp_path):
    report = analyze(loop(tmp_path, leak))
    (finding,) = [f for f in report.findings if f.rule == "memory-growth"]
    assert (finding.saving_bytes, finding.saving_ns, finding.source.line) == (3 * MB, None, 7)
    assert "grows by 3 MB a step" in report.verdict
    assert "healthy" not in report.verdict
    assert report.to_dict()["peak_memory"] == {
        "device": "cuda:0",
        "rank": None,
        "bytes": 112 * MB,
        "basis": "allocator",
    }
    for text in (str(report), report.to_markdown()):
        assert "3 MB a step" in text.partition("grows in every step")[2]
        assert "Peak memory: 112 MB on cuda:0." in text


def test_without_addresses_only_the_net_growth_is_known(tmp_path):
    path = loop(tmp_path, leak, addresses=False)
    assert select(path, "SELECT peak_bytes, net_growth_bytes FROM memory_peaks") == [
        (None, 12 * MB)
    ]
    assert select(path, "SELECT DISTINCT live_at_peak, outlives FROM tensors") == [(None, None)]
    report = analyze(path)
    assert report.peak_memory is None
    assert [(f.saving_bytes, f.source) for f in report.findings] == [(3 * MB, None)]


def fills_once(gpu, step, at):
    if step < 2:
        gpu.allocate(at, step, 30 * MB)


def longer_batches(gpu, step, at):
    gpu.allocate(at, step, (step + 1) * MB)
    if step:
        gpu.free(at + 5, step - 1)


def long_ring(gpu, step, at):
    gpu.allocate(at, step, 3 * MB)
    gpu.free(at + 5, 100 + step, size=3 * MB)


@pytest.mark.parametrize("body", [fills_once, longer_batches, long_ring])
def test_memory_that_is_bounded_is_quiet(tmp_path, body):
    report = analyze(loop(tmp_path, body))
    assert rules_of(report) == []
    assert "memory-growth" not in [skipped.rule for skipped in report.skipped]


def test_two_steps_of_a_plain_trace_prove_no_leak(tmp_path):
    report = analyze(loop(tmp_path, leak, steps=2))
    assert rules_of(report) == []
    assert "memory-growth" in [skipped.rule for skipped in report.skipped]


@pytest.mark.parametrize(
    ("held", "request_", "reserved", "advice"),
    [
        (800, 150, 910, "smaller batch"),
        (500, 150, 950, "expandable_segments"),
        (200, 150, 310, "another process"),
        (200, 5000, 310, "too large"),
    ],
)
def test_a_failure_is_explained(tmp_path, held, request_, reserved, advice):
    def fails(gpu, _step, at):
        gpu.allocate(at, 1, held * MB)
        gpu.note(at + 5, request_ * MB, "[OutOfMemory]", **{"Total Reserved": reserved * MB})
        gpu.free(at + 9, 1)

    report = analyze(loop(tmp_path, fails, steps=1))
    finding, *lowering = report.findings
    assert [f.rule for f in lowering] == ["memory-pressure"] * ("smaller batch" in finding.fix)
    assert report.verdict.startswith("Memory ran out on cuda:0")
    assert (finding.rule, finding.source.line) == ("out-of-memory", 7)
    assert f"while tensors held {held + 100} MB of 1 GB" in finding.detail
    assert f"{held} MB from aten::mm at train.py:7" in finding.detail
    assert "100 MB from before the recording" in finding.detail
    assert advice in finding.fix


@pytest.mark.parametrize(
    "name",
    [
        "pairs/qwen_mi300",
        "old_kineto/v100_resnet50_loader_fixed",
    ],
)
def test_real_traces_add_up_to_their_allocators_totals(corpus, name):
    path = corpus / f"traces/{name}.json.gz"
    peaks, net = {}, {}
    for record in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]:
        if record.get("name") == "[memory]":
            args = record["args"]
            device = f"cuda:{args['Device Id']}" if args["Device Type"] else "cpu"
            net[device] = net.get(device, 0) + args["Bytes"]
            if "Total Allocated" in args:
                peaks[device] = max(peaks.get(device, 0), args["Total Allocated"])
    alive = "SELECT device, sum(bytes) FROM tensors WHERE live_at_peak GROUP BY ALL"
    assert dict(select(path, alive)) == peaks
    assert set(select(path, "SELECT device, peak_bytes, net_growth_bytes FROM memory_peaks")) == {
        (device, peaks.get(device), net[device]) for device in net
    }


def test_a_tpus_peak_covers_the_plan_of_its_largest_program(corpus):
    """The two are recorded apart, and the program's temporaries are only `reserved`."""
    path = corpus / "traces/xplane/tpu_inference.xplane.pb"
    ((planned,),) = select(path, "SELECT max(peak_bytes) FROM program_memory")
    peaks = select(path, "SELECT peak_bytes FROM memory_peaks")
    assert len(peaks) == 4
    assert all(planned <= peak < 1.01 * planned for (peak,) in peaks)


def test_an_execution_trace_alone_gives_the_roles_of_a_resnet(corpus, tmp_path):
    for path in (corpus / "traces/execution_trace").glob("rtx2080ti_resnet_*"):
        shutil.copy(path, tmp_path)
    roles = dict(select(tmp_path, "SELECT role, sum(bytes) FROM tensors GROUP BY role"))
    weights = 4 * 11_689_512  # ResNet-18 in float32.
    assert roles["parameter"] == roles["gradient"] == roles["optimizer state"] == weights
