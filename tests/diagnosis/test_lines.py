"""The account by line and the rules that use it, on synthetic recordings with known times."""

import contextlib
import hashlib
import itertools

import pytest
from ingest.xplane.xspace import Line, event, host, space
from simulator import Simulator
from support import MS, analyze, rules_of, select

from dltoolkit.common.places import Source
from dltoolkit.db.database import literal, scalar, temporary
from dltoolkit.diagnosis.findings import Finding
from dltoolkit.diagnosis.rules.shared.explained import without_explained
from dltoolkit.ingest.dialects.user_code import is_user_file
from dltoolkit.store.account import Account, Call, InnerLoop, Sample, SparseMatrix, Switch, Visit
from dltoolkit.store.notes import File, Notes, write

FILE = "/app/train.py"
STEPS = 3


def at(line, function="step"):
    return FILE, line, function


def note(trace, account, code, framework=""):
    digest = hashlib.sha256(trace.read_bytes()).hexdigest()
    notes = Notes(1, File(trace.name, digest), framework, lines={FILE: code}, account=account)
    write(notes, trace.with_name("timed.dltoolkit.json"))
    return trace.parent


@contextlib.contextmanager
def on_line(sim, line):
    with sim.span("cpu_op", f"dltoolkit.line {FILE}({line}): step"):
        sim.work(0.1)
        yield
        sim.work(0.1)


@pytest.fixture
def torch_run(tmp_path):
    """Each step is the program, and then a product of 10 ms in line 9."""

    def run(program, account=None, code=None):
        sim = Simulator(gpu=False)
        for _ in range(STEPS):
            with sim.step():
                program(sim)
                with on_line(sim, 9):
                    sim.cpu_op("aten::mm", 10_000)
        return note(sim.write(tmp_path / "timed.pt.trace.json"), account, code or {})

    return run


@pytest.fixture
def jax_run(tmp_path):
    """Each step of 10 ms calls so many programs, each with one operator of that name and length."""

    def run(programs, account=None, name="add", us=1, code=None, step_us=10_000, framework=""):
        python, worker, each = [], [], step_us // programs
        for step in range(STEPS):
            python.append(event("step", step_us * step, step_us, step_num=step))
            for start in range(step_us * step, step_us * (step + 1), each):
                python.append(event("PjitFunction(f)", start + 1, 4))
                worker.append(event(name, start + 6, us, hlo_op=name, hlo_module="jit_f"))
        trace = tmp_path / "timed.xplane.pb"
        trace.write_bytes(space(host(Line("python", python), Line("tf_XLAEigen/1", worker))))
        return note(trace, account, code or {}, framework)

    return run


def python_in_line_2(sim):
    with on_line(sim, 2):
        sim.work(30_000)


def sample(lines, activity, ms, callee=""):
    return Sample(lines, activity, callee, callee, ms * MS)


def near(ms):
    return pytest.approx(ms * MS, rel=0.05)


def test_the_account_adds_up_and_splits_python_by_the_samples(torch_run):
    samples = [sample([at(2)], "numpy", 20, "numpy.sort"), sample([at(2)], "io", 10, "json.dump")]
    folder = torch_run(python_in_line_2, Account(samples=samples))
    columns = "source_line, per_step_ns, operator_ns, numpy_ns, io_ns, callee"
    assert select(folder, f"SELECT {columns} FROM line_times LIMIT 2") == [
        (2, near(30), 0, near(20), near(10), "numpy.sort"),
        (9, near(10), 10 * MS, 0, 0, None),
    ]
    total = "SELECT sum(per_step_ns) - (SELECT mean_ns FROM rank_pace) FROM line_times"
    assert abs(select(folder, total)[0][0]) <= 2


@pytest.mark.parametrize(
    ("call", "seen", "code", "words"),
    [
        (
            Call("lib.Basis.__init__", 2, "lib.Basis"),
            "lib.__init__",
            "",
            "Build the lib.Basis once",
        ),
        (Call("copy.deepcopy", 2, "deepcopy"), "copy.deepcopy", "", "Make the copy once"),
        (None, "", "x = torch.tensor(rows)", "np.stack"),
        (None, "lib.tokenize", "x = tokenize(text)", "compute it once"),
        (Call("torch.MultivariateNormal.__init__", 2, "N"), "torch.__init__", "", "Independent"),
        (None, "", "i = np.random.choice(n, 8, replace=False)", "default_rng"),
        (None, "", "worst = max(abs(residual))", "abs(x).max()"),
        (None, "", "os.system(command)", "another program"),
        (None, "", "pairs = tree.query_pairs(cutoff)", "skin"),
        (None, "numpy.einsum", "x = np.einsum(formula, a, b, c)", "optimize=True"),
        (None, "", "skew = (w ** 3).mean()", "x * x * x"),
        (None, "scipy.spsolve", "u = spsolve(laplacian, u)", "splu"),
    ],
)
def test_slow_python_is_told_by_what_the_line_calls(torch_run, call, seen, code, words):
    visits = [Visit(at(2), None, 2, [call] if call else [])]
    account = Account(2, visits, samples=[sample([at(2)], "python", 30, seen)])
    (finding,) = analyze(torch_run(python_in_line_2, account, {2: code})).findings
    assert (finding.rule, finding.source.line, finding.saving_ns) == ("slow-python", 2, near(30))
    assert words in finding.fix


def test_an_object_that_a_library_builds_in_each_call_is_named(torch_run):
    building = Sample([at(2)], "python", "lib.call", "lib.inner", 30 * MS, "building")
    account = Account(2, [Visit(at(2), None, 2)], samples=[building])
    (finding,) = analyze(torch_run(python_in_line_2, account)).findings
    assert (finding.source.line, finding.saving_ns) == (2, near(30))
    assert finding.title == "lib.call builds an object anew in every call"


def test_a_trainer_is_promised_nothing_for_its_own_python(torch_run):
    account = Account(samples=[sample([at(2)], "python", 30, "trainer.fit")], driver=at(2))
    (finding,) = analyze(torch_run(python_in_line_2, account)).findings
    assert (finding.rule, finding.saving_ns) == ("slow-python", None)
    assert "trainer.fit" in finding.detail


def test_under_a_trainer_a_module_has_the_line_that_built_it(torch_run):
    def program(sim):
        with on_line(sim, 2), sim.span("cpu_op", "dltoolkit.module encoder"):
            sim.work(1)
            sim.cpu_op("aten::addmm", 5000)
            sim.work(1)

    folder = torch_run(program, Account(driver=at(2), modules={"encoder": at(1)}))
    lines = select(folder, "SELECT DISTINCT name, source_line FROM ops ORDER BY name")
    assert lines == [("aten::addmm", 1), ("aten::mm", 9)]


@pytest.mark.parametrize(
    ("carries", "words"), [([], "Call `solve` once"), (["h"], "needs the `h`")]
)
def test_tiny_operators_are_found_at_the_loop_that_makes_them(torch_run, carries, words):
    def program(sim):
        with on_line(sim, 7):
            for _ in range(1000):
                sim.work(20)
                sim.cpu_op("aten::add", 10)

    visits = [Visit(at(3), None, 40, [Call("solve", 40, "solve")]), Visit(at(7), 0, 2000)]
    account = Account(2, visits, [InnerLoop(at(2), 3, None, 40, carries)])
    (finding,) = analyze(torch_run(program, account)).findings
    assert (finding.rule, finding.source.line) == ("launch-bound", 3)
    assert finding.saving_ns == near(30 * 19 / 20)
    assert words in finding.fix
    assert "torch.compile" not in finding.fix


def test_anomaly_detection_also_traces_the_operators_that_compute_forces(torch_run):
    """Each of the 20 noted operators takes 1 ms, and the samples saw only 12 ms of that."""
    numbers = itertools.count(1, 2)

    def noted(sim, number):
        with sim.span("cpu_op", "aten::mul", {"Sequence number": number, "Fwd thread id": 0}):
            sim.work(1000)

    def node(sim, number):
        name = "autograd::engine::evaluate_function: MulBackward0"
        return sim.span("cpu_op", name, {"Sequence number": number, "Fwd thread id": 1})

    def program(sim):
        for first in itertools.islice(numbers, 10):
            noted(sim, first)
            with node(sim, first):
                noted(sim, first + 1)
            with node(sim, first + 1):
                sim.work(1)

    samples = [sample([at(2)], "traceback", 12), sample([at(9)], "python", 18)]
    account = Account(samples=samples, switches=[Switch("anomaly", at(1), "detect_anomaly")])
    assert analyze(torch_run(program, account)).findings[0].saving_ns == near(20)


def test_a_switch_is_found_where_it_is_set_and_explains_the_python(torch_run):
    samples = [sample([at(2)], "traceback", 30), sample([at(9)], "python", 10)]
    switches = [Switch("anomaly", at(1), "detect_anomaly"), Switch("launch-blocking", None, "X")]
    code = {1: "Trainer(detect_anomaly=True)"}
    folder = torch_run(python_in_line_2, Account(samples=samples, switches=switches), code)
    (finding,) = analyze(folder).findings  # Without a GPU, blocking launches cost nothing.
    assert (finding.rule, finding.source.line, finding.saving_ns) == ("debug-mode", 1, near(30))
    assert finding.fix.startswith("Set detect_anomaly=False")


@pytest.mark.parametrize(("code", "words"), [("gc.collect()", "Delete"), ("x = []", "gc.freeze")])
def test_a_line_that_collects_is_told_to_stop(torch_run, code, words):
    def program(sim):
        with on_line(sim, 2):
            sim.cpu_op("Python GC", 20_000)

    (finding,) = analyze(torch_run(program, code={2: code})).findings
    assert (finding.rule, finding.source.line) == ("gc-pause", 2)
    assert words in finding.fix


def test_an_iterator_for_each_batch_is_told_to_be_made_once(torch_run):
    def program(sim):
        loader = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
        with on_line(sim, 2), sim.annotation(loader):
            sim.work(20_000)

    account = Account(2, [Visit(at(2), None, 2, [Call("torch.DataLoader.__iter__", 2, "iter")])])
    (finding,) = analyze(torch_run(program, account, {2: "x = next(iter(train))"})).findings
    assert (finding.rule, finding.source.line, finding.saving_ns) == ("input-stall", 2, near(20))
    assert "batches = iter(train)" in finding.fix
    assert "num_workers" not in finding.fix


@pytest.mark.parametrize(("use", "is_told"), [("full.diagonal()", True), ("full @ v", False)])
def test_a_jacobian_that_is_built_for_its_diagonal(torch_run, use, is_told):
    def program(sim):
        with on_line(sim, 2):
            sim.cpu_op("aten::mm", 30_000)

    account = Account(2, [Visit(at(2), None, 2, [Call("torch.jacobian", 2, "jacobian")])])
    code = {2: "full = jacobian(net, x, vectorize=True)", 3: f"return {use}"}
    found = [f for f in analyze(torch_run(program, account, code)).findings if "diag" in f.title]
    assert [(f.source.line, f.saving_ns) for f in found] == [(2, near(30))] * is_told


@pytest.mark.parametrize(("rows", "rules"), [(40, ["row-by-row"]), (4, [])])
def test_indexing_under_autograd_is_priced_by_its_backward_pass(torch_run, rows, rules):
    numbers = iter(range(1000))

    def program(sim):
        own = [next(numbers) for _ in range(rows)]
        for number in own:  # Two lines have one fix, and the costlier one is named.
            with on_line(sim, 2 if number % 5 < 3 else 3), sim.op("aten::select", number):
                sim.work(2)
        for number in reversed(own):
            with sim.backward("SelectBackward0", number):
                sim.cpu_op("aten::select_backward", 20_000 / rows)

    found = [f for f in analyze(torch_run(program)).findings if f.rule == "row-by-row"]
    assert [(f.rule, f.source.line, f.saving_ns) for f in found] == [
        (r, 2, near(20)) for r in rules
    ]


@pytest.mark.parametrize(("carries", "words"), [(["x"], "jax.lax.scan"), ([], "jax.vmap(advance)")])
def test_a_loop_of_jitted_calls_is_scanned_or_mapped(jax_run, carries, words):
    visits = [Visit(at(3), None, 400, [Call("jitted", 400, "advance")])]
    loops = [InnerLoop(at(2), 3, None, 400, carries)]
    account = Account(2, visits, loops, [sample([at(3)], "jitted", 10)])
    (finding,) = analyze(jax_run(200, account)).findings
    assert (finding.rule, finding.source.line, finding.saving_ns) == ("launch-bound", 3, near(10))
    assert words in finding.fix


@pytest.mark.parametrize("read", ["float(mean[site])", "mean[site].item()"])
def test_a_loop_that_reads_elements_is_told_to_fetch_the_array(jax_run, read):
    loops, samples = [InnerLoop(at(2), 3, None, 400, [])], [sample([at(3)], "eager", 10)]
    account = Account(2, [Visit(at(3), None, 400)], loops, samples)
    (finding,) = analyze(jax_run(200, account, code={3: f"rows.append({read})"})).findings
    assert (finding.source.line, finding.saving_ns, finding.edits) == (3, near(10), [])
    assert "np.asarray" in finding.fix


@pytest.mark.parametrize(("made", "line"), [("Adam", 1), ("SGD", 5)])
def test_an_optimizers_option_is_found_where_it_is_made(torch_run, made, line):
    def program(sim):
        with on_line(sim, 5), sim.annotation("Optimizer.step#Adam.step"):
            for name in ("lerp_", "mul_", "addcmul_", "sqrt", "addcdiv_"):
                sim.cpu_op(f"aten::{name}", 2_000)

    account = Account(settings=[Switch(made, at(1), made)])
    (finding,) = analyze(torch_run(program, account)).findings
    assert (finding.rule, finding.source.line) == ("unfused-optimizer", line)


@pytest.mark.parametrize(("callee", "line"), [("update", 20), ("lib.Optimizer.update", 3)])
def test_code_outside_jit_names_the_function_to_wrap(jax_run, callee, line):
    """A library that calls back into the user's model is wrapped itself."""
    visits = [Visit(at(3), None, 2, [Call(callee, 2, "update")]), Visit(at(20, "update"), 0, 2)]
    samples = [sample([at(3), at(20, "update")], "eager", 8), sample([at(4)], "jitted", 2)]
    if "." in callee:
        visits[1].line = samples[0].lines[1] = at(20, "model")
    (finding,) = analyze(jax_run(100, Account(2, visits, samples=samples))).findings
    assert (finding.rule, finding.source.line, finding.saving_ns) == ("launch-bound", line, near(8))
    assert finding.fix.startswith("Wrap `update`")


@pytest.mark.parametrize(("kind", "words"), [("object", "partial"), ("number", "32 bits")])
def test_a_function_whose_argument_jit_cannot_take_gets_a_warning_and_no_edit(jax_run, kind, words):
    call = Call("update", 2, "update", obstacles=[("state", kind)])
    visits = [Visit(at(3), None, 2, [call]), Visit(at(20, "update"), 0, 2)]
    samples = [sample([at(3), at(20, "update")], "eager", 10)]
    (finding,) = analyze(jax_run(100, Account(2, visits, samples=samples))).findings
    assert "`state`" in finding.fix and words in finding.fix and not finding.edits
    assert finding.saving_ns < 10 * MS


@pytest.mark.parametrize(
    ("callee", "us", "words"),
    [
        ("flax.JitWrapped.__call__", 1000, "nnx.split"),
        ("flax.cached_partial.<locals>.cache_args_wrapper", 1000, "nnx.split"),
        ("equinox._JitWrapper.__call__", 1000, "jax.tree.flatten"),
        ("flax.JitWrapped.__call__", 9500, None),  # The call waits for its program.
        ("jitted", 1000, None),  # It has few arrays.
    ],
)
def test_a_jitted_calls_wrapper_is_blamed_only_for_idle_time(jax_run, callee, us, words):
    visits = [Visit(at(3), None, 2, [Call(callee, 2, "train")])]
    samples = [sample([at(3)], "jitted", 4), sample([at(3)], "python", 6)]
    report = analyze(jax_run(1, Account(2, visits, samples=samples), us=us))
    found = [f for f in report.findings if f.rule == "slow-python"]
    assert [(f.source.line, words in f.fix) for f in found] == [(3, True)] * bool(words)
    assert all(7 * MS < f.saving_ns < 9 * MS for f in found)


@pytest.mark.parametrize(("given", "is_joined"), [("grads", True), ("batch", False)])
def test_a_call_that_takes_the_last_ones_result_is_told_to_share_its_jit(jax_run, given, is_joined):
    calls = [Call("equinox._JitWrapper.__call__", 2, name) for name in ("slope", "update")]
    visits = [Visit(at(line), None, 2, [call]) for line, call in enumerate(calls, 2)]
    code = {2: "loss, grads = slope(model)", 3: f"model = update(model, {given})"}
    account = Account(2, visits, samples=[sample([at(3)], "python", 10)])
    (finding,) = analyze(jax_run(1, account, us=1000, code=code)).findings
    assert ("`slope` from one function" in finding.fix) == is_joined


def test_a_solver_outside_jit_is_told_at_the_call_of_its_function(jax_run):
    inner, solver = (
        at(20, "advance"),
        Call("equinox._JitWrapper.__call__", 2, "diffrax.diffeqsolve"),
    )
    visits = [Visit(at(3), None, 2, [Call("advance", 2, "advance")]), Visit(inner, 0, 2, [solver])]
    samples = [sample([at(3), inner], "jitted", 4), sample([at(3), inner], "python", 6)]
    finding = analyze(jax_run(1, Account(2, visits, samples=samples), us=1000)).findings[0]
    assert finding.source.line == 3 and finding.fix.startswith("Wrap `advance`")


@pytest.mark.parametrize(("chore", "is_told"), [("", True), ("input", False)])
def test_a_loaders_code_is_not_told_to_be_jitted(jax_run, chore, is_told):
    inner = at(20, "prepare")
    visits = [Visit(at(3), None, 2, [Call("prepare", 2, "prepare")]), Visit(inner, 0, 2)]
    samples = [Sample([at(3), inner], "eager", "", "", 8 * MS, chore), sample([at(4)], "jitted", 2)]
    findings = analyze(jax_run(100, Account(2, visits, samples=samples))).findings
    assert any("Wrap `prepare`" in finding.fix for finding in findings) == is_told


@pytest.mark.parametrize(("name", "is_callback"), [("debug_callback.0", True), ("dot.1", False)])
def test_a_callback_is_known_by_its_instruction(jax_run, name, is_callback):
    report = analyze(jax_run(10, name=name, us=900))
    savings = [f.saving_ns for f in report.findings if f.rule == "host-callback"]
    assert savings == [9 * MS] * is_callback
    assert "slow-python" not in rules_of(report)


@pytest.mark.parametrize(
    ("path", "is_users"),
    [
        ("/home/a/project/lib/model.py", True),
        ("lib/layers.py", True),
        (r"C:\Python311\Lib\threading.py", False),
        ("/usr/lib64/python3.11/copy.py", False),
        ("/env/lib/python3.11/site-packages/unknown/lib/model.py", False),
        ("/tmp/torch_geometric.nn.conv.sage_conv_SAGEConv_propagate_0p88b95w.py", False),
        ("/home/a/.cache/huggingface/modules/transformers_modules/x/modeling.py", False),
    ],
)
def test_a_projects_lib_folder_is_its_own(path, is_users):
    with temporary() as db:
        assert scalar(db, f"SELECT {is_user_file(literal(path))}") is is_users


@pytest.mark.parametrize("reduces", [4, 1])
def test_accumulated_batches_need_one_all_reduce(torch_run, reduces):
    def program(sim):
        for batch in range(4):
            with sim.annotation("DistributedDataParallel.forward"):
                sim.cpu_op("aten::addmm", 1000)
            sim.cpu_op("torch::autograd::AccumulateGrad", 1)
            if batch < reduces:
                sim.cpu_op("torch::distributed::reducer::mul_out", 1)
                with sim.thread(99), sim.annotation("gloo:all_reduce"):
                    sim.work(5000)
        with sim.annotation("Optimizer.step#SGD.step"):
            sim.cpu_op("aten::add_", 100)

    account = Account(2, [Visit(at(2), None, 8, [Call("torch.Tensor.backward", 8)])])
    found = [f for f in analyze(torch_run(program, account)).findings if "every" in f.title]
    assert [(f.source.line, f.saving_ns) for f in found] == [(2, near(15))] * (reduces == 4)


def compiling_in_every_step(tmp_path):
    python = []
    for step in range(STEPS):
        python.append(event("step", 10_000 * step, 10_000, step_num=step))
        python.append(event("PjitFunction(f)", 10_000 * step + 1, 9500))
        python.append(event("backend_compile", 10_000 * step + 2, 9000))
        python.append(event("add", 10_000 * step + 9100, 300, hlo_op="add", hlo_module="jit_f"))
    (trace := tmp_path / "timed.xplane.pb").write_bytes(space(host(Line("python", python))))
    return trace


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (Call("equinox._JitWrapper.__call__", 2, "f", [("rate", "value")]), "jnp.asarray(rate)"),
        (Call("jitted", 2, "f", [("rate=r", "value")]), "static_argnums"),
        (Call("jitted", 2, "g", [("rate=r", "value")]), "static_argnums"),
        (Call("jax.wrapper", 2, "jax.jit"), "Call jax.jit once"),
        (Call("jitted", 2, "f"), "Keep shapes"),  # It did not change in the counted steps.
    ],
)
def test_a_recompilation_is_found_at_the_call_that_causes_it(tmp_path, call, words):
    trace = compiling_in_every_step(tmp_path)
    samples = [sample([at(3)], "compile", 9), sample([at(4)], "eager", 1)]
    jit = Switch("jit g", at(1), "jit")
    account = Account(2, [Visit(at(3), None, 2, [call])], samples=samples, settings=[jit])
    finding = analyze(note(trace, account, {1: "@jit(static_argnames='rate')"})).findings[0]
    assert (finding.rule, finding.source.line) == ("recompile", 1 if call.spelling == "g" else 3)
    assert words in finding.fix


@pytest.mark.parametrize(("runs", "line"), [(2, 1), (0, 3)])
def test_a_function_that_each_step_decorates_is_told_at_its_decorator(tmp_path, runs, line):
    visits = [Visit(at(1), None, runs), Visit(at(3), None, 2, [Call("jitted", 2, "f")])]
    again = [Switch("jit again f", at(1), "f")]
    account = Account(2, visits, samples=[sample([at(3)], "compile", 9)], settings=again)
    finding = analyze(note(compiling_in_every_step(tmp_path), account, {1: "@jit"})).findings[0]
    assert (finding.rule, finding.source.line) == ("recompile", line)


@pytest.mark.parametrize(("others", "line"), [([], 3), ([Call("jitted", 2)], 7)])
def test_a_function_that_only_returns_a_jitted_one_is_told_at_its_call(tmp_path, others, line):
    trace = compiling_in_every_step(tmp_path)
    making = Visit(at(7, "make"), 0, 2, [Call("jax.wrapper", 2, "jax.jit"), *others])
    account = Account(2, [Visit(at(3), None, 2), making], samples=[sample([at(3)], "compile", 9)])
    code = {7: "    return jax.jit(f)" + "(x)" * len(others)}
    finding = analyze(note(trace, account, code)).findings[0]
    assert (finding.rule, finding.source.line) == ("recompile", line)
    assert [(edit.kind, edit.line) for edit in finding.edits] == [("compute-once", line)]


def test_blocking_launches_cost_the_time_that_the_gpu_is_idle(tmp_path):
    sim = Simulator()
    for _ in range(STEPS):
        with sim.step():
            for _ in range(100):
                sim.kernel_op("aten::add", 30, host_us=20)
                sim.synchronize()
    account = Account(switches=[Switch("launch-blocking", None, "CUDA_LAUNCH_BLOCKING")])
    (finding,) = analyze(note(sim.write(tmp_path / "timed.pt.trace.json"), account, {})).findings
    assert (finding.rule, finding.saving_ns) == ("debug-mode", near(2))
    assert finding.fix.startswith("Unset CUDA_LAUNCH_BLOCKING")


@pytest.mark.parametrize(
    ("kernel", "is_told"), [("fmha_fwd_kernel", False), ("radix_sort_kernel", True)]
)
def test_a_line_is_not_costly_if_its_kernels_are_tuned_contractions(tmp_path, kernel, is_told):
    sim = Simulator()
    for _ in range(STEPS):
        with sim.step():
            with on_line(sim, 2), sim.span("cpu_op", "extension::call"):
                sim.launch(kernel, 10_000)
            sim.synchronize()
    folder = note(sim.write(tmp_path / "timed.pt.trace.json"), None, {})
    assert ("costly-line" in rules_of(analyze(folder))) is is_told


@pytest.mark.parametrize(
    ("code", "activity", "us", "expected"),
    [
        ("draws.append(np.asarray(state.x))", "numpy", 1000, []),  # It waits for the result.
        ("gc.collect()", "eager", 1000, ["gc-pause"]),  # JAX has a callback in the collector.
        ("gc.collect()", "python", 1000, ["gc-pause"]),
        ("x = jnp.array(rows)", "eager", 1000, ["slow-python"]),
        ("np.asarray(loss)", "numpy", 9500, []),  # It waits for the program.
    ],
)
def test_the_python_beside_a_jitted_call_has_one_finding(jax_run, code, activity, us, expected):
    account = Account(samples=[sample([at(2)], activity, 8), sample([at(3)], "jitted", 2)])
    found = analyze(jax_run(1, account, us=us, code={2: code})).findings
    assert [(f.rule, f.source.line, f.saving_ns) for f in found] == [
        (name, 2, near(8)) for name in expected
    ]


@pytest.mark.parametrize("activity", ["python", "numpy"])
def test_a_loop_whose_time_is_in_another_library_is_not_told_to_be_batched(torch_run, activity):
    def program(sim):
        with on_line(sim, 6):
            if activity == "numpy":  # It is handed a tensor's `numpy()`.
                sim.cpu_op("aten::detach", 5)
            sim.work(30_000)
        with on_line(sim, 7):
            for _ in range(500):
                sim.cpu_op("aten::add", 10)

    visits = [Visit(at(3), None, 40), Visit(at(6), 0, 40), Visit(at(7), 0, 1000)]
    samples = [sample([at(3), at(6)], activity, 30, "ase.neighbor_list")]
    samples += [sample([at(3), at(7)], "python", 5), sample([at(9)], "python", 10)]
    account = Account(2, visits, [InnerLoop(at(2), 3, None, 40, [])], samples)
    finding = analyze(torch_run(program, account)).findings[0]
    assert (finding.rule, finding.source.line) == ("slow-python", 6)


@pytest.mark.parametrize(
    ("operator", "is_told"), [("aten::tanh", False), ("aten::gelu", False), ("aten::sort", True)]
)
def test_a_network_is_not_told_to_run_its_activations_less_often(torch_run, operator, is_told):
    def program(sim):
        with on_line(sim, 2):
            sim.cpu_op("aten::linear", 1000)
            sim.cpu_op(operator, 20_000)

    assert ("costly-line" in rules_of(analyze(torch_run(program)))) is is_told


def test_a_recording_that_ended_before_its_lines_promises_nothing_for_tiny_operators(torch_run):
    def program(sim):
        for _ in range(3000):
            sim.cpu_op("aten::add", 5)
            sim.work(5)

    first = analyze(torch_run(program, Account())).findings[0]
    assert (first.rule, first.saving_ns) == ("launch-bound", None)
    assert "more steps" in first.fix


def product_in_line_2(kind, columns):
    arguments = {"Input Dims": [[2000, 1000], [1000, columns]], "Input type": [kind, kind]}

    def program(sim):
        with on_line(sim, 2), sim.span("cpu_op", "aten::mm", arguments):
            sim.work(40_000)

    return program


@pytest.mark.parametrize(
    ("sides", "filled", "columns", "ms"),
    [
        ((2000, 1000), 0.001, 60, 38.8),  # An element costs 20 + 600 / 60 dense ones.
        ((1000, 2000), 0.01, 60, 28),  # Its transpose is multiplied.
        ((2000, 1000), 0.001, 1, None),  # For one vector, a sparse product gains too little.
        ((2000, 2000), 0.001, 60, None),  # Another matrix.
    ],
)
def test_a_matrix_of_zeros_is_better_sparse(torch_run, sides, filled, columns, ms):
    account = Account(sparse=[SparseMatrix("links", at(2), *sides, filled)])
    findings = analyze(torch_run(product_in_line_2("float", columns), account)).findings
    told = [(f.source.line, f.saving_ns) for f in findings if f.rule == "sparse-matrix"]
    assert told == ([(2, near(ms))] if ms else [])


@pytest.mark.parametrize(
    ("part", "columns", "made_at", "expected"),
    [
        ("_indices", 5, None, [(2, 35.15)]),  # 8% stay, 0.8% for each column, and 50 µs.
        ("_indices", 40, 1, [(1, 24)]),
        ("_indices", 500, 1, []),
        ("crow_indices", 5, None, []),
        ("_indices", 7, None, []),  # It is made anew in each step.
    ],
)
def test_a_matrix_of_coordinates_is_better_in_rows(torch_run, part, columns, made_at, expected):
    def program(sim):
        sizes = {"Input Dims": [[900, columns], [900, 900], [900, columns], [], []]}
        with on_line(sim, 2), sim.span("cpu_op", "aten::addmm", sizes):
            sim.cpu_op(f"aten::{part}", 1)
            sim.work(39_999)
        if columns == 7:
            sim.cpu_op("aten::sparse_coo_tensor", 5)

    made = Switch(f"matrix {at(2)[0]}:2", made_at and at(made_at), "self.links")
    findings = analyze(torch_run(program, Account(settings=[made]))).findings
    told = [(f.source.line, f.saving_ns) for f in findings if f.rule == "sparse-matrix"]
    assert told == [(line, near(ms)) for line, ms in expected]


@pytest.mark.parametrize(("word", "is_told"), [("from_numpy", True), ("float64", False)])
def test_float64_that_only_numpy_brings_is_reported(torch_run, word, is_told):
    def program(sim):
        product_in_line_2("double", 500)(sim)
        with sim.span("user_annotation", "Optimizer.step#Adam.step"):
            sim.cpu_op("aten::add_", 100)

    account = Account(settings=[Switch("float64", at(1), word)])
    findings = analyze(torch_run(program, account)).findings
    assert [f.source.line for f in findings if f.rule == "slow-precision"] == [1] * is_told


@pytest.mark.parametrize(
    ("operators", "words"),
    [
        (("aten::mm", "aten::_sparse_mm"), "to_sparse_csr"),
        (("aten::mul", "aten::gather"), "edges"),
        (("aten::argmax", "aten::mul"), ".max(dim).indices"),
    ],
)
def test_a_costly_line_has_the_hint_for_any_of_its_operators(torch_run, operators, words):
    def program(sim):
        with on_line(sim, 2):
            for name, us in zip(operators, (20_000, 15_000), strict=True):
                sim.cpu_op(name, us)

    (finding,) = (f for f in analyze(torch_run(program)).findings if f.rule == "costly-line")
    assert words in finding.fix


@pytest.mark.parametrize(
    ("operator", "code", "words"),
    [
        ("aten::pow", "y = x**2", "less often"),
        ("aten::pow", "y = x**2 + x**1.5", "rsqrt"),
        ("aten::exp", "y = torch.exp(-d)", "underflows"),
        ("aten::stack", "y = torch.stack(terms, dim=-1)", "along the first"),
        ("aten::stack", "y = torch.stack(terms)", "piece by piece"),
    ],
)
def test_a_costly_lines_hint_fits_its_text(torch_run, operator, code, words):
    def program(sim):
        with on_line(sim, 2):
            sim.cpu_op(operator, 30_000)

    assert words in analyze(torch_run(program, code={2: code})).findings[0].fix


@pytest.mark.parametrize(("idle_share", "savings"), [(0.5, [MS]), (0.05, [])])
def test_eager_code_beside_inflated_kernels_gains_only_the_idle_time(
    jax_run, monkeypatch, idle_share, savings
):
    monkeypatch.setattr("dltoolkit.diagnosis.account.unprofiled_ns", lambda _: 2 * MS)
    samples = [sample([at(3)], "eager", 8, "optax.update"), sample([at(4)], "jitted", 2)]
    # Each kernel also hides the call of the next program.
    folder = jax_run(20, Account(samples=samples, idle_share=idle_share), us=499)
    found = [f for f in analyze(folder).findings if "outside jit" in f.title]
    assert [f.saving_ns for f in found] == savings
    assert all("launches 20 programs" in f.detail for f in found)


@pytest.mark.parametrize(
    ("code", "keeps"),
    [
        ("update, self.state = self.opt.update(g, self.state)", True),
        ("self.params['w'] -= g", True),
        ("loss = f(self.params, rate=1)", False),
        ("self.log(loss, step=1)", False),
    ],
)
def test_a_method_that_assigns_to_self_is_not_told_to_go_under_jit(jax_run, code, keeps):
    inner = at(20, "update")
    visits = [Visit(at(3), None, 2, [Call("Model.update", 2)]), Visit(inner, 0, 2)]
    account = Account(2, visits, samples=[sample([at(3), inner], "eager", 8, "jax.add")])
    fix = analyze(jax_run(100, account, code={20: code})).findings[0].fix
    assert (fix.startswith("`update` assigns"), fix.startswith("Wrap `update`")) == (
        keeps,
        not keeps,
    )


@pytest.mark.parametrize(
    ("sampled", "name"), [("equinox.filter", "eqx.filter"), ("optax.update_fn", "opt.update")]
)
def test_of_two_calls_on_a_line_the_sampled_one_goes_under_jit(jax_run, sampled, name):
    calls = [
        Call("equinox.filter", 2, "eqx.filter"),
        Call("optax.chain.update_fn", 2, "opt.update"),
    ]
    account = Account(
        2, [Visit(at(3), None, 2, calls)], samples=[sample([at(3)], "eager", 8, sampled)]
    )
    assert analyze(jax_run(100, account)).findings[0].fix.startswith(f"Wrap `{name}`")


def test_the_joining_of_a_comprehensions_results_goes_with_it(jax_run):
    inner = at(3, "<listcomp>")
    visits = [Visit(at(3), None, 2), Visit(inner, 0, 400, [Call("jitted", 400, "advance")])]
    samples = [sample([at(3), inner], "jitted", 6), sample([at(3)], "numpy", 3)]
    samples.append(sample([at(4)], "python", 1))
    account = Account(2, visits, [InnerLoop(inner, 3, 0, 400, [])], samples)
    folder = jax_run(200, account, code={3: "out = np.array([advance(x) for x in xs])"})
    assert analyze(folder).findings[0].saving_ns == near(9)


def test_numpy_inside_an_autograd_function_is_told_at_its_line(torch_run):
    def program(sim):
        with on_line(sim, 2):
            sim.cpu_op("Conduction", 15_000)
            sim.cpu_op("ConductionBackward", 15_000)

    ways = ([at(2), at(5, name), at(7, "solve")] for name in ("forward", "backward"))
    samples = [
        *(sample(way, "numpy", 15, "scipy.solve") for way in ways),
        sample([at(9)], "python", 10),
    ]
    code = {7: "return solve(matrix.toarray(), rhs)"}
    (finding,) = analyze(torch_run(program, Account(samples=samples), code)).findings
    assert (finding.source.line, finding.saving_ns) == (7, near(30)) and "spsolve" in finding.fix


def test_a_loop_that_only_picks_rows_of_a_jax_array_is_not_told_to_use_vmap(jax_run):
    samples = [sample([at(3), at(7, "__getitem__")], "eager", 10, "jax.__getitem__")]
    account = Account(2, [Visit(at(3), None, 400)], [InnerLoop(at(2), 3, None, 400, [])], samples)
    assert "np.asarray" in analyze(jax_run(200, account)).findings[0].fix


def test_pythons_max_over_a_jax_array_is_told_to_be_jaxs(jax_run):
    visits = [Visit(at(3), None, 2, [Call("jax.ArrayImpl.__iter__", 2, "max")])]
    samples = [sample([at(3)], "eager", 6), sample([at(3)], "waiting", 3)]
    account = Account(2, visits, samples=[*samples, sample([at(4)], "jitted", 1)])
    finding = analyze(jax_run(200, account, code={3: "worst = max(error)"})).findings[0]
    assert "jnp.max" in finding.fix and finding.saving_ns == near(9)


def test_a_validation_that_takes_its_samples_one_by_one_is_told_to_batch_them(torch_run):
    def program(sim):
        with sim.annotation("Optimizer.step#SGD.step"):
            sim.work(100)
        with on_line(sim, 6):
            for _ in range(3000):
                sim.cpu_op("aten::add", 10)

    inner, gradless = at(6, "accuracy"), Call("torch.no_grad.decorate_context", 2)
    visits = [Visit(at(2), None, 2, [gradless]), Visit(inner, 0, 600)]
    visits.append(Visit(at(9), None, 2, [Call("torch.Tensor.backward", 2)]))
    samples = [sample([at(2), inner], "python", 30), sample([at(9)], "python", 10)]
    account = Account(2, visits, [InnerLoop(at(5, "accuracy"), 6, 0, 600, [])], samples)
    (finding,) = analyze(torch_run(program, account)).findings
    assert (finding.rule, finding.source.line) == ("launch-bound", 6) and "whole" in finding.fix


def test_a_loop_saves_what_the_samples_show_that_it_takes(torch_run):
    """It has three quarters of the profiled steps, and nine tenths of all."""

    def program(sim):
        with on_line(sim, 3):
            for _ in range(3000):
                sim.cpu_op("aten::add", 10)

    samples = [sample([at(3)], "python", 90), sample([at(9)], "python", 10)]
    account = Account(2, [Visit(at(3), None, 2000)], [InnerLoop(at(2), 3, None, 2000, [])], samples)
    assert analyze(torch_run(program, account)).findings[0].saving_ns == near(36)


@pytest.mark.parametrize(
    ("rules", "kind", "savings", "kept"),
    [
        (("launch-bound", "slow-python"), "model", (60, 55), ["slow-python"]),
        (("launch-bound", "row-by-row"), "model", (70, 30), ["launch-bound"]),
        (("launch-bound", "row-by-row"), "bound", (70, 40), ["row-by-row"]),
        # The rows are the smaller part of their loop, whose rest would go unreported.
        (("launch-bound", "row-by-row"), "bound", (70, 30), ["launch-bound", "row-by-row"]),
        (("launch-bound", "row-by-row"), "model", (30, 70), ["row-by-row"]),
    ],
)
def test_a_finding_that_another_one_explains_is_left_out(rules, kind, savings, kept):
    texts = dict.fromkeys(("title", "detail", "fix", "query"), "")
    same = {"source": Source(*at(2), True), "saving_kind": kind, "evidence": {"pace_ns": 100}}
    findings = [
        Finding(rule=rule, saving_ns=ns, **texts, **same)
        for rule, ns in zip(rules, savings, strict=True)
    ]
    assert [finding.rule for finding in without_explained(findings)] == kept


def test_a_loop_counts_whole_however_many_lines_call_its_function(torch_run):
    """As the four stages of a Runge-Kutta step do."""

    def program(sim):
        with on_line(sim, 7):
            for _ in range(1000):
                sim.work(20)
                sim.cpu_op("aten::add", 10)

    visits = [Visit(at(line, "rk4"), None, 2) for line in range(1, 5)]
    visits += [Visit(at(7), caller, 500) for caller in range(4)]
    loops = [InnerLoop(at(6), 7, caller, 500, []) for caller in range(4)]
    (finding,) = analyze(torch_run(program, Account(2, visits, loops))).findings
    assert (finding.rule, finding.source.line, finding.saving_ns) == ("launch-bound", 7, near(30))
    assert "1,000 turns" in finding.detail


def test_an_object_counts_whole_however_many_lines_lead_to_its_building(torch_run):
    callers = [at(line, "rk4") for line in range(11, 19)]
    visits = [Visit(line, None, 2) for line in callers]
    visits += [Visit(at(2), n, 2, [Call("lib.Basis.__init__", 2, "Basis")]) for n in range(8)]
    samples = [sample([line, at(2)], "python", 3, "lib.__init__") for line in callers]
    account = Account(2, visits, samples=[*samples, sample([at(9)], "python", 8)])
    (finding,) = analyze(torch_run(python_in_line_2, account)).findings
    assert (finding.title, finding.saving_ns) == ("Basis is built anew in every step", near(30))


@pytest.mark.parametrize("called", ["batches", "tqdm.tqdm.__iter__"])
def test_a_generator_is_not_told_to_go_under_jit(jax_run, called):
    inner = at(20, "batches")
    visits = [Visit(at(3), None, 2, [Call(called, 2)]), Visit(inner, 0, 2)]
    samples = [sample([at(3), inner], "eager", 8, "jax.__getitem__"), sample([at(4)], "jitted", 2)]
    folder = jax_run(100, Account(2, visits, samples=samples), code={20: "yield data[picked]"})
    (finding,) = analyze(folder).findings
    assert (finding.source.line, finding.saving_ns, finding.edits) == (20, near(8), [])
    assert finding.fix.startswith("Keep the data in NumPy")


@pytest.mark.parametrize(("us", "numpy_ms", "saved_us"), [(21, 1, 340), (300, 1, 0), (21, 6, 0)])
def test_a_tiny_step_is_told_to_scan_only_if_its_call_is_idle(jax_run, us, numpy_ms, saved_us):
    visits = [Visit(at(3), None, 2, [Call("jitted", 2, "advance")])]
    samples = [sample([at(3)], "jitted", 10 - numpy_ms), sample([at(2)], "numpy", numpy_ms)]
    report = analyze(jax_run(1, Account(2, visits, samples=samples), us=us, step_us=400))
    savings = [f.saving_ns for f in report.findings if "lax.scan" in f.fix]
    assert savings == [near(saved_us / 1000)] * bool(saved_us)


@pytest.mark.parametrize(("name", "cause"), [("aten::bmm", "compute"), ("aten::stack", "launch")])
def test_a_products_own_loop_over_its_batch_is_no_overhead(torch_run, name, cause):
    def program(sim):
        with on_line(sim, 2), sim.span("cpu_op", name):
            for _ in range(1000):
                sim.cpu_op("aten::select", 2)

    causes = f"SELECT DISTINCT cause FROM host_causes WHERE name = '{name}'"
    assert select(torch_run(program), causes) == [(cause,)]


@pytest.mark.parametrize(("trained", "told"), [(False, [(2, near(35))]), (True, [])])
def test_a_matrix_of_coordinates_under_a_gradient_needs_its_transpose(torch_run, trained, told):
    def program(sim):
        sizes = {"Input Dims": [[900, 5], [900, 900], [900, 5], [], []]}
        with on_line(sim, 2), sim.span("cpu_op", "autograd::engine::evaluate_function: Mm"):
            with sim.span("cpu_op", "aten::addmm", sizes):
                sim.cpu_op("aten::_indices", 1)
                sim.work(39_999)
            if trained:
                sim.cpu_op("aten::sparse_mask", 5)

    made = Switch(f"matrix {FILE}:2", at(1), "self.links")
    findings = analyze(torch_run(program, Account(settings=[made]))).findings
    found = [f for f in findings if f.rule == "sparse-matrix"]
    assert [(f.source.line, f.saving_ns) for f in found] == told
    assert all("self.links and its transpose" in f.fix for f in found)


@pytest.mark.parametrize(("calls", "is_loop"), [(1, True), (8, False)])
def test_a_few_layers_that_are_called_often_are_no_sequence(torch_run, calls, is_loop):
    def program(sim):
        for _ in range(32):
            with on_line(sim, 6):
                for _ in range(50):
                    sim.cpu_op("aten::add", 5)
                    sim.work(5)

    visits = [Visit(at(2), None, 2 * calls), Visit(at(6), 0, 64)]
    account = Account(2, visits, [InnerLoop(at(5), 6, 0, 64, ["x"])])
    first = analyze(torch_run(program, account)).findings[0]
    assert (first.rule, "the one before" in first.fix) == ("launch-bound", is_loop)
    visits[1].calls.append(Call("torch.Module._wrapped_call_impl", 64, "layer"))
    many = analyze(torch_run(program, account, {5: "for n, layer in enumerate(layers):"}))
    assert "the one before" not in many.findings[0].fix


def test_a_batched_product_that_falls_back_on_a_loop_is_told_why(torch_run):
    def program(sim):
        with on_line(sim, 2), sim.op("aten::copy_"):
            for _ in range(100):
                sim.cpu_op("aten::addmm_", 1)
            sim.work(30_000)

    (finding,) = (f for f in analyze(torch_run(program)).findings if f.rule == "costly-line")
    assert "not contiguous" in finding.fix


@pytest.mark.parametrize(("other_ms", "lines"), [(1, [3]), (5, [None])])
def test_a_short_gap_has_the_line_on_which_the_jobs_samples_agree(jax_run, other_ms, lines):
    samples = [sample([at(3)], "python", 9), sample([at(4)], "python", other_ms)]
    folder = jax_run(1, Account(2, samples=samples), framework="jax")
    gaps = "SELECT DISTINCT source_line FROM host_spans WHERE event_id IS NULL AND step >= 0"
    assert select(folder, gaps) == [(line,) for line in lines]


@pytest.mark.parametrize(
    ("code", "is_told"),
    [("e = sum(errors)", True), ("a, b = pair", False), ("e = sum(errors, 100)", False)],
)
def test_pythons_sum_of_a_tensor_is_told_to_be_the_tensors(torch_run, code, is_told):
    def program(sim):
        with on_line(sim, 2):
            for _ in range(2000):
                sim.cpu_op("aten::add", 5)
                sim.work(5)

    account = Account(2, [Visit(at(2), None, 2, [Call("torch.Tensor.__iter__", 2)])])
    first = analyze(torch_run(program, account, {2: code})).findings[0]
    assert (".sum(0)" in first.fix, first.saving_ns) == (is_told, near(20) if is_told else None)


def test_the_devices_of_one_recorded_jax_process_are_not_told_to_record_every_rank(jax_run):
    (finding,) = analyze(jax_run(1, Account(2), name="all-reduce.1", us=9000)).findings
    assert (finding.rule, "every rank" in finding.fix) == ("exposed-communication", False)


@pytest.mark.parametrize(
    ("code", "words"), [("y, _ = attend(x, x, x)", "need_weights"), ("p = s.softmax(-1)", "Use")]
)
def test_attention_inside_a_layer_is_told_the_layers_option(torch_run, code, words):
    def program(sim):
        with on_line(sim, 2):
            for name in ("aten::bmm", "aten::_softmax", "aten::bmm"):
                sim.cpu_op(name, 10_000)

    finding = analyze(torch_run(program, Account(), {2: code})).findings[0]
    assert finding.rule == "unfused-attention" and words in finding.fix.partition(". ")[0]


@pytest.mark.parametrize(("code", "is_told"), [("A = self.A", True), ("A = links(x)", False)])
def test_a_matrix_that_each_step_makes_must_repay_its_conversion(torch_run, code, is_told):
    matrix = SparseMatrix("A", at(2), 2000, 1000, 0.015)  # 45% remain, and 15% to convert.
    account = Account(2, [Visit(at(1), None, 2)], sparse=[matrix])
    report = analyze(torch_run(product_in_line_2("float", 60), account, {1: code}))
    assert ("sparse-matrix" in rules_of(report)) == is_told


def tiny(sim, line, count):
    with on_line(sim, line):
        for _ in range(count):
            sim.cpu_op("aten::add", 10)


def test_two_loops_that_share_the_cost_are_told_together(torch_run):
    """Each has 10 of the 30 ms of tiny operators."""
    visits = [Visit(at(line), None, 1000) for line in (2, 4)]
    loops = [InnerLoop(at(line - 1), line, None, 1000, []) for line in (2, 4)]
    folder = torch_run(
        lambda sim: [tiny(sim, n, 1000) for n in (2, 4, 6)], Account(2, visits, loops)
    )
    (finding,) = analyze(folder).findings
    assert finding.saving_ns == near(20) and "Do likewise for the loop at" in finding.fix


@pytest.mark.parametrize(("optimizer", "is_told"), [("optimizers[n]", True), ("optimizer", False)])
def test_an_ensemble_has_an_optimizer_for_each_turn(torch_run, optimizer, is_told):
    """Of 30 turns in 30 ms, three would stay."""

    def program(sim):
        tiny(sim, 2, 2000)
        with on_line(sim, 3), sim.span("user_annotation", "Optimizer.step#SGD.step"):
            for _ in range(1000):
                sim.cpu_op("aten::add_", 10)

    calls = Call("torch.Tensor.backward", 60), Call("torch.SGD.step", 60, f"{optimizer}.step")
    visits = [Visit(at(line), None, 60, [call]) for line, call in enumerate(calls, 2)]
    account = Account(2, visits, [InnerLoop(at(1), 3, None, 60, [])])
    findings = analyze(torch_run(program, account, {1: "for n in range(30):"})).findings
    told = [(f.source.line, f.saving_ns) for f in findings if "stack_module_state" in f.fix]
    assert told == [(1, near(27))] * is_told


def test_compiling_that_recurs_is_not_also_called_a_start_up():
    texts = dict.fromkeys(("title", "detail", "fix", "query"), "")
    again = Finding(rule="recompile", saving_ns=50, evidence={"pace_ns": 100}, **texts)
    assert without_explained([again, Finding(rule="warm-up", evidence={}, **texts)]) == [again]


@pytest.mark.parametrize(("last", "savings"), [("i=3, j=0", [near(12)]), ("i=3, j=1", [])])
def test_many_outputs_by_one_input_are_for_deepxdes_forward_mode(torch_run, last, savings):
    def program(sim):
        for line in range(2, 6):
            with on_line(sim, line):
                sim.cpu_op("aten::mm", 10_000)

    code = {n + 2: f"d = dde.grad.jacobian(y, t, i={n})" for n in range(3)}
    code[5] = f"d = dde.grad.jacobian(y, t, {last})"
    visits = [Visit(at(line), None, 2, [Call("deepxde.jacobian", 2)]) for line in code]
    network = Switch("deepxde's network", at(1), "FNN")
    samples = [*(sample([at(line)], "python", 2) for line in code), sample([at(20)], "python", 42)]
    account = Account(2, visits, samples=samples, settings=[network], driver=at(20))
    found = [f for f in analyze(torch_run(program, account, code)).findings if "autodiff" in f.fix]
    assert [finding.saving_ns for finding in found] == savings


def test_the_wait_inside_an_equinox_step_is_no_slow_python(jax_run):
    visits = [Visit(at(3), None, 2, [Call("equinox._JitWrapper.__call__", 2, "step")])]
    waiting = Sample([at(3)], "python", "equinox.__call__", "equinox._call", 7 * MS)
    account = Account(2, visits, samples=[waiting, sample([at(4)], "eager", 3)])
    assert "slow-python" not in rules_of(analyze(jax_run(1, account, us=7000)))
