"""From Inductor's kernels to operators and lines, and the logs that must not be believed."""

import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ingest.jit.compile_logs import FILE, Log, graph_call, op, region, traceback, traced, write
from support import US, analyze, event, kernel, launch, select, write_trace

import dltoolkit
from dltoolkit.ingest.enrich.jit import kernel_names
from dltoolkit.ingest.enrich.jit.fusions import common_module
from dltoolkit.ingest.enrich.jit.traced import nodes

FUSED = "triton_poi_fused_add_sin_0"
SIN, ADD, FIRST, SECOND = "y = x.sin()", "y = y + 1", "y = y @ a", "y = y @ b"
PLACES = "SELECT source_file, source_line FROM kernels ORDER BY start_ns"
NOWHERE = [(None, None)] * 3
RESOLVED = [(FILE, None), (FILE, 12), (FILE, 13)]


def events(key="fkey"):
    """A fused kernel of 30 µs and two products of 20 and 10, then an eager kernel of 40."""
    found = [region("0/0", 0, 100), graph_call(key, 10, 80)]
    for number, (name, dur) in enumerate([(FUSED, 30), ("aten::mm", 20), ("aten::mm", 10)], 1):
        found += [op(name, 20 * number, 10), launch(20 * number + 2, number)]
        found.append(kernel(FUSED if number == 1 else "gemm", 100 * number, dur, number))
    return found


def statements(first_line=10, codes=(SIN, ADD, FIRST, SECOND)):
    return traced(*((first_line + n, code, f"y_{n}", "x.sin()") for n, code in enumerate(codes)))


def log(graph=None, key="fkey", cache="miss", pid=1, first_line=10, products=2, **end):
    calls = [(FUSED, [traceback(first_line, SIN), traceback(first_line + 1, ADD)])]
    calls += [
        ("extern_kernels.mm", [traceback(first_line + 2 + n, code)])
        for n, code in enumerate((FIRST, SECOND)[:products])
    ]
    return Log(pid).start("0/0", graph or statements()).graph(key, calls, cache).end(**end)


def test_a_fused_kernels_time_belongs_to_its_set_of_lines(tmp_path):
    eager = [op("aten::relu", 150, 10), launch(152, 9), kernel("relu", 400, 40, 9)]
    path = write(tmp_path, events() + eager, log())
    by_source = "SELECT source_line, fused_lines, device_ns // 1000 FROM time_by_source"
    assert select(path, by_source) == [
        (None, None, 40),
        (None, f"{FILE}:10,11", 30),
        (12, None, 20),
        (13, None, 10),
    ]
    fusion = "SELECT fusion, region, ops, calls, host_ns, device_ns FROM fusions LIMIT 1"
    assert select(path, fusion) == [(FUSED, "0/0", ["add", "sin"], 1, 8 * US, 30 * US)]
    share = "SELECT basis, compiled_ns, total_ns, compiled_share FROM compiled_share"
    assert select(path, share) == [("device", 60 * US, 100 * US, 0.6)]
    report = analyze(path)
    assert [spot.fused_lines for spot in report.hotspots] == [None, f"{FILE}:10,11", None]
    assert f"{FUSED}  {FILE}:10,11 (fused)" in str(report)


def test_operators_traced_while_compiling_are_not_the_programs_work(tmp_path):
    compiling = [op("entire_frame_compile", 0, 500), op("aten::mm", 100, 300)]
    path = write(tmp_path, [*compiling, region("0/0", 510, 50), op("aten::mm", 520, 30)])
    for view in ("time_by_source", "time_by_op", "time_by_shape", "module_tree"):
        assert select(path, f"SELECT sum(host_ns)::BIGINT FROM {view}") == [(50 * US,)]


@pytest.mark.parametrize(("marks", "compiled_us"), [([], 50), ([graph_call("f", 10, 40)], 40)])
def test_operators_outside_a_regions_graphs_are_eager_if_it_marks_them(
    tmp_path, marks, compiled_us
):
    inside = [op("Pregraph bytecode", 2, 3), op("aten::mm", 15, 30), op("aten::item", 60, 20)]
    path = write(tmp_path, [region("0/0", 0, 100), *marks, *inside, op("aten::add", 110, 50)])
    share = "SELECT compiled_ns // 1000, total_ns // 1000 FROM compiled_share"
    assert select(path, share) == [(compiled_us, 150)]


def test_a_cpp_kernel_seen_only_as_a_python_frame_is_the_callers_computing(tmp_path):
    names = [
        "model.py(5): forward",
        f"/scratch/ab/c{'ab2' * 17}.py(9): call",
        "<built-in function kernel>",
    ]
    frames = [event("python_function", name, 10 * n, 5000 - 20 * n) for n, name in enumerate(names)]
    path = write(tmp_path, [*frames, graph_call("f", 5, 4990)])
    longest = "SELECT activity, source_file FROM host_spans ORDER BY dur_ns DESC LIMIT 1"
    assert select(path, longest) == [("operator", "model.py")]


def test_without_a_key_the_region_finds_the_graph(tmp_path):
    assert select(write(tmp_path, events("None"), log(key=None)), PLACES) == RESOLVED


def test_a_backward_graph_is_found_through_its_forward_call(tmp_path):
    """Both functions have the same graphs, and so the same keys."""
    both, found = Log(), []
    for frame, line in ((0, 10), (1, 20)):
        both.start(f"{frame}/0").graph("ffw", [])
        both.graph("fbw", [("extern_kernels.mm", [traceback(line, FIRST)])], direction="backward")
        both.end()
        forward, backward, number = 100 * frame, 500 - 100 * frame, {"Sequence number": frame}
        found += [
            region(f"{frame}/0", forward, 50),
            op("CompiledFunction", forward + 5, 40, **number),
            op("CompiledFunctionBackward", backward, 50, **number, **{"Fwd thread id": 1}),
            graph_call("fbw", backward + 5, 40),
            op("aten::mm", backward + 10, 20),
        ]
    sql = "SELECT phase, source_line FROM ops WHERE name = 'aten::mm' ORDER BY start_ns"
    assert select(write(tmp_path, found, both), sql) == [("backward", 20), ("backward", 10)]


def test_operators_that_outnumber_the_graphs_calls_get_no_line(tmp_path):
    assert select(write(tmp_path, events(), log(products=1)), PLACES) == RESOLVED[:1] + NOWHERE[1:]


def test_without_provenance_the_comments_give_the_forward_lines(tmp_path):
    comment = (
        "        # Topologically Sorted Source Nodes: [{}], Original ATen: [{}]\n        {}(x)\n"
    )
    code = comment.format("y_0, y_1", "aten.sin, aten.add", f"{FUSED}.run")
    code += comment.format("y_1, y_2", "aten.add, aten.mm", "extern_kernels.mm")
    code += comment.format("y_3", "aten.mm", "extern_kernels.mm")
    plain = Log().start("0/0", statements()).code(code).end()
    assert select(write(tmp_path, events(), plain), PLACES) == RESOLVED


def test_a_warm_caches_lines_follow_the_code_that_moved(tmp_path):
    path = write(tmp_path, events(), log(statements(first_line=110), cache="hit"))
    assert select(path, PLACES) == [(FILE, None), (FILE, 112), (FILE, 113)]
    assert select(path, "SELECT lines FROM fusions LIMIT 1") == [(f"{FILE}:110,111",)]


@pytest.mark.parametrize(
    "codes", [("z = x.sin()", ADD, FIRST, SECOND), (SIN, ADD, FIRST, SECOND, SIN)]
)
def test_a_cached_line_that_was_edited_or_could_be_two_is_withheld(tmp_path, codes):
    path = write(tmp_path, events(), log(statements(110, codes), cache="hit"))
    assert select(path, PLACES) == [(None, None), (FILE, 112), (FILE, 113)]
    assert any("Inductor's cache" in warning for warning in analyze(path).warnings)


GOOD = str(log())
BAD_LOGS = {
    "another process": (log(pid=2), "another process"),
    "other graphs": (log(key="fother"), "another run"),
    "other regions": (GOOD.replace('"frame_id": 0', '"frame_id": 7'), "lacks the compiled region"),
    "a later run": (log(start=10**9), "time of this run"),
    "a run of last year": (log(start=-365 * 86400 * 10**6), "time of this run"),
    "cut in a line": (GOOD[:-20], "cut short"),
    "cut before its end": (GOOD[: GOOD.rindex("V0921")], "no finished compile"),
    "a broken payload": (GOOD.replace('\t{"triton', "\t{triton"), "damaged"),
    "a wrong type": (GOOD.replace('"duration_us": 1000', '"duration_us": []'), "damaged"),
    "other text": ("hello\n", "damaged in line 1"),
    "nothing": ("", "empty"),
}


@pytest.mark.parametrize("case", BAD_LOGS)
def test_a_log_that_is_damaged_or_foreign_is_reported_and_left_out(tmp_path, case):
    text, complaint = BAD_LOGS[case]
    path = write(tmp_path, events(), text)
    (warning,) = [warning for warning in analyze(path).warnings if "compile log" in warning]
    assert complaint in warning
    assert select(path, PLACES) == NOWHERE
    assert select(path, "SELECT op FROM fusion_sources") == [("add",), ("sin",)]


def test_of_two_runs_with_one_pid_the_later_log_counts(tmp_path):
    path = write(tmp_path, events(), log(), log(first_line=50, start=-3600 * 10**6))
    assert select(path, PLACES) == RESOLVED
    assert any("torch_trace_1.log" in warning for warning in analyze(path).warnings)


def test_the_log_of_a_compile_worker_is_passed_over_in_silence(tmp_path):
    path = write(tmp_path, events(), log(), Log(pid=2))
    assert not [warning for warning in analyze(path).warnings if "compile log" in warning]


def test_a_library_frame_gives_way_to_the_users(tmp_path):
    stack = traceback(12, FIRST) + traceback(9, "pass", "/env/site-packages/einops/core.py")
    calls = [("extern_kernels.mm", [stack]), ("extern_kernels.mm", [])]
    path = write(tmp_path, events(), Log().start("0/0").graph("fkey", calls).end())
    assert select(path, PLACES) == [(None, None), (FILE, 12), (None, None)]


def test_modules_come_from_parameters_and_add_up_in_the_tree(tmp_path):
    graph = ""
    for name in ("Q", "out"):
        weight = f"self_modules_block_modules_{name}_parameters_weight_"
        graph += f"        l_{weight.lower()} = L_{weight}\n"
    linear = "torch._C._nn.linear(x, l_self_modules_block_modules_{}_parameters_weight_)"
    graph += traced(
        (12, FIRST, "q", linear.format("q")),
        (10, SIN, "s", "q.sin()"),
        (11, ADD, "a", "s + 1"),
        (13, SECOND, "out", linear.format("out")),
    )
    tree = "SELECT module, device_ns // 1000, own_device_ns // 1000 FROM module_tree"
    assert select(write(tmp_path, events(), log(graph)), tree) == [
        ("block", 60, 30),
        ("block.Q", 20, 20),
        ("block.out", 10, 10),
        (None, None, None),
    ]
    again = nodes(graph.replace("l_self_modules_block_modules_out_parameters_weight_)", "q)"))
    assert [(node.op, node.module) for node in again.values()] == [
        ("linear", "block.Q"),
        ("sin", None),
        ("add", None),
        ("linear", None),
    ]
    assert common_module(["layers.0.attn.q", "layers.11.attn.k"]) == "layers.*.attn"


OPERATORS = """_softmax _to_copy _log_softmax_backward_data _unsafe_view add addmm cat clone
    constant_pad_nd convolution_backward copy_ gelu gelu_backward index_put log mean mul
    max_pool2d_with_indices native_layer_norm native_layer_norm_backward nll_loss_forward select
    select_backward sigmoid slice split_with_sizes sum threshold_backward var_mean view"""


@given(st.sets(st.sampled_from(OPERATORS.split()), min_size=1))
def test_a_kernels_name_gives_back_its_operators(ops):
    name = "_".join(["triton_red_fused", *sorted(ops), "12"])
    assert kernel_names.operators(name) == tuple(sorted(ops))


@pytest.mark.parametrize("name", ["a100_tiny", "mi300_tiny", "mi300_sd35"])
def test_every_public_triton_kernel_has_its_region_and_operators(corpus, name):
    rows = select(
        corpus / f"traces/inductor/{name}.json.gz",
        """SELECT DISTINCT k.name, c.region, ops FROM kernels k LEFT JOIN compiled_events c
        USING (event_id) LEFT JOIN fusion_lines USING (fusion_id) WHERE k.name ^@ 'triton_'""",
    )
    assert rows
    for kernel_name, region_name, ops in rows:
        assert region_name == "0/0"
        assert re.fullmatch("_".join([r"triton_\w{3}_fused", *ops, r"\d+"]), kernel_name)
        assert not {"native", "layer", "unsafe", "copy"} & set(ops)


def test_a_public_cuda_log_gives_the_lines_of_its_own_table(corpus, tmp_path):
    """No public trace goes with this log, so one is made from its generated code."""
    path = corpus / "traces/inductor/provenance_cuda.log.gz"
    text = gzip.decompress(path.read_bytes()).decode()
    table = json.loads(re.search(r"kernel_stack_traces.*\n\t(.*)", text)[1])
    handles = re.findall(r"debug handles\] (\S+)", text)
    found = [region("0/0", 0, 1000), graph_call("None", 1, 900)]
    for number, handle in enumerate(handles, 1):
        found.append(
            op(handle.partition(":")[0].replace("extern_kernels.", "aten::"), 20 * number, 9)
        )
    trace = write_trace(tmp_path / "t.json", [e | {"pid": 888578} for e in found])
    with dltoolkit.open(trace, side_files=[path]) as run:
        lines = run.sql(
            """SELECT list(DISTINCT s.source_line) FROM ops o JOIN compiled_events USING (event_id)
            JOIN fusion_sources s USING (fusion_id) GROUP BY start_ns ORDER BY start_ns"""
        ).rows()
    expected = [
        {int(re.findall(r'test_provenance_tracing.py", line (\d+)', t)[-1]) for t in table[handle]}
        for handle in handles
    ]
    assert len(expected) == 5
    for (numbers,), handle, listed in zip(lines, handles, expected, strict=True):
        own = set(numbers) - {None}
        assert own == listed if handle.startswith("triton") else len(own & listed) == len(own) == 1
