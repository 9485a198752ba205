"""The findings that need a GPU, on synthetic and on real traces."""

import gzip
import json

import pytest
from execution_traces import tensor, write_pair
from support import MS, analyze, event, kernel, launch, rules_of, select, write_trace

SIZE = 40_000_000
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def timeline(tmp_path, *program):
    """Three steps in which the host waits for each piece of work. Piece n is on line n."""
    events, now = [], 0
    for step in range(3):
        start = now
        for line, (name, ms, *size) in enumerate(program, 1):
            length = ms * 1000
            marker = f"dltoolkit.line /app/run.py({line}): step"
            events.append(event("cpu_op", marker, now, length + 10))
            if name in ("DtoH", "HtoD"):
                copy = f"Memcpy {name} (Pageable)"
                events += [
                    event("cpu_op", "aten::to", now + 1, length + 8),
                    event("cpu_op", "aten::copy_", now + 2, length + 6),
                    launch(now + 3, now + 1, length + 4, "cudaMemcpy"),
                    kernel(copy, now + 5, length, now + 1, category="gpu_memcpy", bytes=size[0]),
                ]
            elif name == LOADER:
                events.append(event("user_annotation", name, now + 1, length))
            else:
                events += [
                    event("cpu_op", "aten::convolution", now + 1, 8),
                    launch(now + 2, now + 1),
                    kernel(name, now + 5, length, now + 1),
                ]
            now += length + 10
        events.append(event("user_annotation", f"ProfilerStep#{step}", start, now - start))
    return write_trace(tmp_path / "trace.json", events)


WORK, DOWN, UP = ("gemm", 10), ("DtoH", 4, SIZE), ("HtoD", 4, SIZE)


def test_a_round_trip_is_one_finding(tmp_path):
    (finding,) = analyze(timeline(tmp_path, WORK, DOWN, UP, WORK)).findings
    assert (finding.rule, finding.source.line) == ("device-round-trip", 2)
    assert finding.saving_ns == pytest.approx(8 * MS, rel=0.02)


@pytest.mark.parametrize(
    "program",
    [
        [UP, WORK, DOWN],  # A batch and its result.
        [WORK, DOWN, WORK, UP, WORK],  # Offloading.
        [WORK, DOWN, ("HtoD", 4, SIZE // 3), WORK],
        [WORK, DOWN, (LOADER, 1), UP, WORK],
    ],
)
def test_other_copies_are_no_round_trip(tmp_path, program):
    assert select(timeline(tmp_path, *program), "FROM avoidable_work") == []


def test_the_graph_follows_data_through_the_host(tmp_path):
    def gpu(address, shape=(256, 256)):
        return tensor(address, shape, "cuda:0")

    step = [
        ("aten::mm", [gpu(1), gpu(1)], [gpu(2)]),
        ("aten::to", [gpu(2)], [tensor(3)]),
        ("aten::sort", [tensor(3)], [tensor(4, (256,))]),
        ("aten::to", [tensor(4, (256,))], [gpu(5, (256,))]),
        ("aten::to", [tensor(6)], [gpu(7)]),  # A constant.
        ("aten::lift_fresh", [tensor(8)], [tensor(8)]),
        ("aten::to", [tensor(8)], [gpu(9)]),  # A new batch.
        ("aten::to", [gpu(9)], [tensor(10)]),  # A result.
    ]
    found = select(
        write_pair(tmp_path, step, step), "SELECT kind, source_line, saving_ns FROM avoidable_work"
    )
    assert found == [("transfer undone", 2, 1800_000), ("transfer repeated", 5, 900_000)]


def test_reordering_kernels_count_when_they_matter(tmp_path):
    name = "void cudnn::ops::nchwToNhwcKernel<__half>(int)"
    (finding,) = analyze(timeline(tmp_path, WORK, (name, 2))).findings
    assert (finding.rule, finding.source.line) == ("layout-conversion", 2)
    assert finding.evidence["saving_ns"] == 2 * MS
    assert rules_of(analyze(timeline(tmp_path, ("gemm", 100), (name, 2)))) == []
    assert rules_of(analyze(timeline(tmp_path, WORK, ("scudnn_relu_small_nhwc_tn", 9)))) == []


def test_miopen_reorders_in_a_real_trace(corpus):
    path = corpus / "traces/amd/mi210_gpu_only.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    total_us = sum(e["dur"] for e in events if e.get("name", "").startswith("batched_transpose"))
    (finding,) = [f for f in analyze(path).findings if f.rule == "layout-conversion"]
    assert finding.evidence["saving_ns"] == pytest.approx(total_us * 1000, rel=1e-3)
