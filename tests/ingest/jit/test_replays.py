"""Graph launches, split by the operators of their capture or else shown per graph."""

import pytest
from ingest.jit.compile_logs import op
from support import US, analyze, event, kernel, launch, select, write_trace

SPLIT = "SELECT op, source_function FROM kernels ORDER BY start_ns"
TWO = [("aten::mm", "project", "gemm"), ("aten::relu", "activate", "relu")]


def capture(start, calls, named=False):
    """`calls` are (operator, function, kernel). HIP's launches name their kernel."""
    events = [launch(start, start + 1, name="cudaStreamBeginCapture")]
    for number, (operator, function, name) in enumerate(calls, 1):
        at = start + 20 * number
        call = launch(at + 4, at)
        call["args"] |= {"kernel": name} if named else {}
        frame = event("python_function", f"model.py({len(function)}): {function}", at, 15)
        events += [frame, op(operator, at + 2, 10), call]
    return [*events, launch(start + 90, start + 90, name="cudaStreamEndCapture")]


def replay(start, *names, streams=(7, 7, 7)):
    """The kernels take 10, 20 and 30 µs, and begin 40 apart."""
    kernels = [
        kernel(name, start + 40 * n, 10 * n, start, stream=streams[n - 1])
        for n, name in enumerate(names, 1)
    ]
    return [launch(start, start, name="cudaGraphLaunch"), *kernels]


def test_a_replay_in_another_file_takes_the_captures_operators_and_is_judged_alone(tmp_path):
    write_trace(tmp_path / "capture.json", [op("aten::zeros", 10, 50), *capture(100, TWO)])
    write_trace(tmp_path / "replay.json", replay(1000, "gemm", "relu"))
    assert select(tmp_path, SPLIT) == [("aten::mm", "project"), ("aten::relu", "activate")]
    report = analyze(tmp_path)
    assert report.step_ns == 100 * US
    assert not [warning for warning in report.warnings if "no kernel" in warning]


def test_named_launches_tell_two_captures_of_one_size_apart(tmp_path):
    other = [("aten::sin", "wave", "sin"), ("aten::cos", "wave", "cos")]
    events = capture(100, other, named=True) + capture(300, TWO, named=True)
    path = write_trace(tmp_path / "t.json", events + replay(1000, "gemm", "relu"))
    assert select(path, SPLIT) == [("aten::mm", "project"), ("aten::relu", "activate")]


def test_captures_that_fit_alike_give_only_what_they_agree_on(tmp_path):
    events = capture(100, TWO) + capture(300, [TWO[0], ("aten::sin", "wave", "sin")])
    path = write_trace(tmp_path / "t.json", events + replay(1000, "gemm", "relu"))
    assert select(path, SPLIT) == [("aten::mm", "project"), (None, None)]


@pytest.mark.parametrize(
    "launched",
    [
        replay(1000, "gemm", "relu", "sum"),
        replay(1000, "gemm", "relu", streams=(7, 8)),
        replay(1000, "gemm", "triton_poi_fused_relu_0"),
    ],
    ids=["more kernels", "branches", "another Triton kernel"],
)
def test_a_capture_that_may_not_be_the_graphs_gives_nothing(tmp_path, launched):
    path = write_trace(tmp_path / "t.json", capture(100, TWO) + launched)
    assert set(select(path, SPLIT)) == {(None, None)}


def test_without_a_capture_time_is_shown_per_graph(tmp_path):
    events = replay(1000, "a") + replay(2000, "a", "b", "c") + replay(3000, "a", "b", "c")
    path = write_trace(tmp_path / "t.json", events)
    sql = "SELECT graph, launches, nodes, device_ns, span_ns, costliest FROM time_by_graph"
    assert select(path, sql) == [
        (2, 2, 3, 120 * US, 220 * US, "c"),
        (1, 1, 1, 10 * US, 10 * US, "a"),
    ]
    assert select(path, "SELECT replayed_ns, compiled_ns FROM compiled_share") == [(130 * US, 0)]


def test_the_public_replay_is_split_by_its_capture(corpus):
    folder = corpus / "traces/graphs"
    nodes = select(
        folder,
        """SELECT k.name, k.op, k.source_file FROM kernels k JOIN runtime_calls c
        ON c.trace_id = k.trace_id AND c.event_id = launch_id WHERE c.name = 'hipGraphLaunch'""",
    )
    assert len(nodes) == 421
    assert all(operator and not file for _, operator, file in nodes)  # Every frame is vLLM's.
    for start, operator in (
        ("Cijk_", "aten::addmm"),
        ("void vllm::rotary", "_C::rotary_embedding"),
    ):
        assert {found for name, found, _ in nodes if name.startswith(start)} == {operator}
    together, alone = analyze(folder), analyze(folder / "vllm_decode_replay.json.gz")
    assert (together.step_ns, together.verdict) == (alone.step_ns, alone.verdict)
    assert not together.findings
