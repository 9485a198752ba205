"""What a script can observe of `dltoolkit record`, and how the command finds steps and ends."""

import json
import signal
import sys

import forked
import pytest
from support import analyze, cli, invoke, select

import dltoolkit
from dltoolkit.recording import launch

SELF_PORTRAIT = """
    import os, pickle, sys
    class Point: pass
    print(__name__, __file__, __spec__ and __spec__.name, sys.argv, sys.path, sorted(globals()))
    print({"torch", "jax", "numpy"} & sys.modules.keys(), os.getenv("OPENBLAS_NUM_THREADS"))
    print(pickle.loads(pickle.dumps(Point())).__class__ is Point)
    sys.exit(7)
"""
LOOP = """
    import os, signal, sys, torch
    def step(x):
        return x.exp()
    for number in range(100):
        step(torch.ones(4))
        if number == 5:
            {}
"""


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def steps_of(folder):
    return [step for (step,) in select(folder, "SELECT step FROM steps ORDER BY step")]


def lines_of(folder, operator):
    found = f"SELECT DISTINCT source_line FROM ops WHERE name = '{operator}' AND source_exact"
    return sorted(line for (line,) in select(folder, found))


@pytest.mark.parametrize(("options", "target"), [((), "train.py"), (("-m",), "train")])
def test_a_script_cannot_tell(run, options, target):
    given = {"arguments": ["-o", "x", "--step", "--help", "a b"], "target": target}
    plain = run(SELF_PORTRAIT, *options, plain=True, **given)
    recorded = run(SELF_PORTRAIT, *options, **given)
    assert (recorded.stdout, recorded.returncode) == (plain.stdout, 7)
    assert "Nothing was recorded" in recorded.stderr


def test_a_traceback_is_the_scripts_own(run):
    source = "def step():\n    raise KeyError(1)\nstep()\n"
    plain, recorded = run(source, plain=True), run(source, "--step", "step")
    assert recorded.stderr.startswith(plain.stderr)
    assert recorded.returncode == plain.returncode == 1


def test_the_options_reach_the_recorder(monkeypatch):
    launched = []
    monkeypatch.setattr(launch, "launch", lambda *given: launched.append(given))
    options = ["--step", "f", "--stop", "--steps", 2, "--warmup", 4]
    invoke("record", "-o", "out", *options, __file__)
    ((request, *_),) = launched
    assert (request.step, request.stop) == ("f", True)
    assert (request.settings.steps, request.settings.warmup) == (2, 4)


def test_the_capture_environment_respects_the_users_log(run, tmp_path):
    source = """
        import os
        print(os.environ["TORCH_TRACE"], os.listdir(os.environ["TORCHINDUCTOR_CACHE_DIR"]))
    """
    warm = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    assert run(source, env=warm).stdout == f"{tmp_path}/out/compile_log []\n"
    assert run(source, env={"TORCH_TRACE": "mine"}).stdout == "mine []\n"


def test_the_users_setting_for_the_allocator_comes_last_and_so_wins(run):
    own = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=3"}
    shown = run("import os; print(os.environ['GLIBC_TUNABLES'])", env=own).stdout
    assert shown == "glibc.malloc.tcache_count=0:glibc.malloc.tcache_count=3\n"


def test_refusals(run, tmp_path):
    missing = invoke("record", "-o", tmp_path / "out", "python", "train.py")
    assert (missing.returncode, "Leave out `python`" in missing.stderr) == (2, True)
    assert "No function is called stpe" in run("", "--step", "stpe").stderr
    blocked = cli("record", "-o", tmp_path / "train.py/out", tmp_path / "train.py")
    assert (blocked.returncode, "cannot be written" in blocked.stderr) == (2, True)


@pytest.mark.parametrize(
    ("ending", "status"),
    [("raise KeyError", 1), ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM)],
)
def test_an_early_end_keeps_whole_steps_and_their_lines(quick, tmp_path, ending, status):
    assert quick(LOOP.format(ending), step="step", detail="full").returncode == status
    assert steps_of(tmp_path / "out") == [3, 4, 5]
    assert lines_of(tmp_path / "out", "aten::exp") == [4]


@pytest.mark.parametrize(
    ("ending", "told"), [("KeyError", 1), ("SystemExit", 0), ("KeyboardInterrupt", 0)]
)
def test_the_report_of_a_script_that_failed_says_so(quick, tmp_path, ending, told):
    quick(LOOP.format(f"raise {ending}"), step="step")
    assert analyze(tmp_path / "out").verdict.startswith("The script failed with Key") == told


@pytest.mark.parametrize(("ending", "is_judged"), [("KeyError", False), ("SystemExit", True)])
def test_the_set_up_of_a_script_that_failed_is_not_judged(quick, ending, is_judged):
    source = f"import torch\ntorch.rand(4_000_000).sort()\nraise {ending}"
    report = analyze(quick(source, detail="full").folder)
    assert bool(report.findings) == is_judged
    assert ("nothing is judged" in report.verdict) != is_judged


def test_recording_ends_when_steps_stop_coming(quick, tmp_path):
    wait = "while not os.path.exists('out/timed.dltoolkit.json'): pass"
    done = quick(LOOP.format(wait), step="step", max_seconds=0.5)
    assert "No step has ended" in done.stderr
    assert steps_of(tmp_path / "out") == [3, 4, 5]


def test_stop_and_a_step_in_another_module(quick, tmp_path):
    (tmp_path / "solver.py").write_text(
        "class Solver:\n    @staticmethod\n    def advance(x):\n        return x.cos()\n"
    )
    source = """
        from solver import Solver
        import torch
        while True:
            Solver().advance(torch.ones(4))
    """
    done = quick(source, step="Solver.advance", stop=True, steps=2, warmup=4, detail="full")
    assert done.returncode == 0
    assert steps_of(tmp_path / "out") == [4, 5]
    assert lines_of(tmp_path / "out", "aten::cos") == [4]


def test_a_script_without_steps_is_recorded_up_to_the_cap(quick, tmp_path):
    source = """
        import torch
        torch.ones(4).exp()
        A, B, v = torch.randn(300, 300), torch.randn(300, 300), torch.randn(300)
        print((A @ B @ v).sum())
        C = B @ A
        print(C[0, 0])
        torch.save(C, "C.pt")
        for _ in range(150_000): pass
        for _ in range(150_000): pass
        torch.ones(4).cos()
    """
    quick(source, detail="full")
    rewrites = "SELECT source_line, rewritten FROM matrix_rewrites"
    assert select(tmp_path / "out", rewrites) == [(5, "A @ (B @ v)")]  # All of C is saved.
    assert lines_of(tmp_path / "out", "aten::exp") == [3]
    assert select(tmp_path / "out", "FROM ops WHERE name = 'aten::cos'") == []
    assert any("cap of 200,000 lines" in text for text in analyze(tmp_path / "out").warnings)


def test_compressed_sparse_tensors_are_kept_from_the_observer(quick, tmp_path):
    source = """
        import torch
        laplacian = torch.eye(4).to_sparse_csr()
        def step():
            return laplacian @ torch.ones(4, 4)
        for _ in range(20):
            step()
    """
    done = quick(source, step="step", detail="full")
    assert done.returncode == 0
    assert "observer" not in done.stderr
    assert lines_of(tmp_path / "out", "aten::matmul") == [5]
    reasons = {skipped.rule: skipped.reason for skipped in analyze(tmp_path / "out").skipped}
    assert "compressed sparse" in reasons["unused-tensor"]


def test_the_scripts_own_profiler_keeps_its_trace(quick, tmp_path):
    source = """
        import torch
        torch.ones(4).exp()
        observer = torch.profiler.ExecutionTraceObserver().register_callback("graph.txt")
        with torch.profiler.profile(execution_trace_observer=observer) as profile:
            torch.ones(4).cos()
        profile.export_chrome_trace("own.json")
    """
    assert "starts its own profiler" in quick(source, detail="full").stderr
    assert "aten::cos" in (tmp_path / "graph.txt").read_text()
    for path in ("own.json", "out"):
        names = "SELECT name FROM ops WHERE top_level ORDER BY start_ns"
        assert select(tmp_path / path, names) == [("aten::ones",), ("aten::cos",)]


def test_recording_compiles_nothing_more(torch, run, tmp_path):
    source = """
        import gc, torch
        model = torch.nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters())
        graphs = []

        @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
        def train(x):
            loss = model(x).sum()
            if loss > 100:
                loss = loss * 2
            loss.backward()
            optimizer.step()

        gc.set_threshold(50)
        for _ in range(13):
            train(torch.ones(4))
        print(len(graphs), sum(torch._dynamo.utils.counters["graph_break"].values()))
    """
    plain, recorded = forked.unrecorded(tmp_path, source), run(source)
    assert (recorded.stdout, recorded.returncode) == (plain, 0)
    assert steps_of(tmp_path / "out") == [3, 4, 5, 6, 7]
    notes = json.loads((tmp_path / "out/timed.dltoolkit.json").read_text())
    assert notes["detail_start_ns"] > 0
    assert notes["lines"][str(tmp_path / "train.py")]["10"].strip() == "if loss > 100:"


def test_the_code_at_and_after_a_graph_break_has_its_own_lines(torch, run, tmp_path):
    source = """
        import torch
        eager = torch.compiler.disable(torch.erf)
        @torch.compile(backend="eager")
        def forward(x):
            x = x.sin()
            x = eager(x)
            for _ in range(3):
                if x.sum() > -9:
                    x = x.cos()
            return x
        x = torch.ones(4, requires_grad=True)
        optimizer = torch.optim.SGD([x])
        for _ in range(14):
            forward(x).mean().backward()
            optimizer.step()
    """
    assert run(source).returncode == 0
    places = """SELECT DISTINCT name, source_line, source_function FROM ops
        WHERE name IN ('aten::erf', 'aten::cos') AND phase = 'forward' ORDER BY ALL"""
    expected = [("aten::cos", 10, "forward"), ("aten::erf", 7, "forward")]
    assert select(tmp_path / "out", places) == expected
    account = json.loads((tmp_path / "out/timed.dltoolkit.json").read_text())["account"]
    runs = {v["line"][1]: v["runs"] for v in account["visits"] if v["line"][2] == "forward"}
    assert runs == {
        line: n * account["steps"] for line, n in {7: 1, 8: 4, 9: 3, 10: 3, 11: 1}.items()
    }


def test_the_ranks_of_a_gloo_job_share_a_folder(torch, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import os, torch, torch.distributed as dist, torch.nn as nn\n"
        "rank, store = int(os.environ['RANK']), 'file://' + os.path.abspath('store')\n"
        "dist.init_process_group('gloo', store, rank=rank, world_size=2)\n"
        "model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 4)))\n"
        "optimizer = torch.optim.SGD(model.parameters())\n"
        "for _ in range(13):\n"
        "    model(torch.ones(2, 4)).sum().backward()\n"
        "    optimizer.step()\n"
        "dist.destroy_process_group()\n"
    )
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    job = {"WORLD_SIZE": "2", "SLURM_JOB_ID": "77", "GLOO_SOCKET_IFNAME": loopback}
    started = [
        forked.start(tmp_path, script, env=job | {"RANK": rank}, detail="full", report=True)
        for rank in "01"
    ]
    ranks = [wait() for wait in started]
    errors = "".join(rank.stderr for rank in ranks)
    assert [rank.returncode for rank in ranks] == [0, 0], errors
    assert errors.count("out · ") == 1
    products = "SELECT DISTINCT rank, module, source_line FROM ops WHERE name = 'aten::addmm'"
    assert sorted(select(tmp_path / "out", products)) == [(0, "0", 7), (1, "0", 7)]
    assert (
        json.loads((tmp_path / "out/timed.rank1.dltoolkit.json").read_text())["slurm_job_id"]
        == "77"
    )
    with dltoolkit.open(tmp_path / "out/timed.rank1.pt.trace.json") as alone:
        assert not any("Left out" in warning for warning in alone.warnings)


def test_jax_ranks_and_a_named_step(run, tmp_path):
    pytest.importorskip("jax")
    source = """
        import copy, jax, jax.numpy as jnp
        double = jax.jit(lambda x: 2 * x)
        def advance(x):
            return double(double(x))
        fast = jax.jit(advance) if __import__("os").environ["RANK"] == "1" else advance
        x = jnp.ones(4)
        for _ in range(10):
            x = fast(x)
        doubled = double.lower(x).compile()(x)
        print(int(x[0]), jax.vmap(copy.deepcopy(double))(x).shape, int(doubled[0]))
    """
    for rank in "01":
        done = run(source, "--step", "advance", env={"RANK": rank, "WORLD_SIZE": "2"})
        assert done.stdout == f"{4**10} (4,) {2 * 4**10}\n", done.stderr
    counts = "SELECT rank, count(*) FROM steps GROUP BY rank ORDER BY rank"
    assert select(tmp_path / "out", counts) == [(0, 5), (1, 5)]


def test_steps_move_on_from_set_up_code(quick, tmp_path):
    source = """
        import torch
        weight = torch.ones(4, requires_grad=True)
        for optimizer, count in ((torch.optim.Adam, 2), (torch.optim.SGD, 60)):
            optimizer = optimizer([weight], lr=0.1)
            for _ in range(count):
                weight.sum().backward()
                optimizer.step()
    """
    assert "5 steps (SGD.step)" in quick(source).stderr


def test_a_decorated_step_keeps_its_attributes(quick):
    source = """
        import torch
        @torch.jit.script
        def advance(x):
            return x.cos()
        for _ in range(20):
            advance(torch.ones(4))
        print("cos" in advance.code)
    """
    done = quick(source, step="advance")
    assert (done.returncode, done.stdout) == (0, "True\n")
    assert "5 steps (advance)" in done.stderr


def test_a_backward_pass_has_no_line_unless_its_forward_has(quick, tmp_path):
    source = """
        import torch
        weight = torch.ones(4, requires_grad=True)
        def step(rare):
            if rare:
                hidden = torch.ones(4).sin().cos().tan().sinh().abs() * weight
            else:
                hidden = torch.ones(4) * weight
            hidden.sum().backward()
        for number in range(20):
            step(number == 5)
    """
    quick(source, step="step", detail="full")
    rare = "SELECT source_line FROM ops WHERE step = 5 AND name = 'MulBackward0'"
    usual = rare.replace("step = 5", "step = 4")
    assert (select(tmp_path / "out", rare), select(tmp_path / "out", usual)) == ([(None,)], [(8,)])


def test_a_credential_in_a_line_is_not_saved(quick):
    source = """
        import torch
        def step():
            torch.ones(4).exp(), dict(api_key="0a1B2c3D4e5F6g7H8i9J")
        for _ in range(13):
            step()
    """
    folder = quick(source, step="step", detail="full").folder
    saved = b"".join(path.read_bytes() for path in folder.rglob("*.*") if path.is_file())
    assert (b"api_key" in saved, b"0a1B2c3D" in saved) == (True, False)


def test_a_name_that_is_not_utf8_is_refused_before_the_script_runs(tmp_path):
    (tmp_path / "train.py").write_text("print('ran')")
    done = cli("record", "-o", tmp_path / "caf\udce9", tmp_path / "train.py", errors="replace")
    assert (done.returncode, done.stdout, "not UTF-8" in done.stderr) == (2, "", True)
