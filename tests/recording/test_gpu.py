"""What the recorder does on a GPU, as far as a faked one shows it."""

import textwrap

import msgspec
import pytest
from support import analyze, select

pytest.importorskip("torch")

import fake_cuda

FAKE = "import fake_cuda; fake_cuda.install({})"
MODEL = """
import os, torch
from torch import nn
os.environ["CUDA_VISIBLE_DEVICES"] = "3"
model, x = nn.Linear(8, 8), torch.randn(4, 8)
torch.cuda.init()  # Stands for model.cuda().
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def step():
    model(x).sum().backward()
    optimizer.step()
"""
TRAINING = MODEL + "for _ in range(16):\n    step()\n"


def test_the_first_profiler_sees_the_gpu_and_waits_for_the_script(quick, tmp_path):
    done = quick(TRAINING, prelude=FAKE.format(""), detail="full")
    calls = fake_cuda.calls(tmp_path)
    assert calls[0]["name"] == "init"
    assert {call["visible"] for call in calls} == {"3"}
    assert {call["cuda"] for call in calls if "cuda" in call} == {True}
    assert (done.notes["trace"]["steps"], done.notes["detail"]["steps"]) == (
        [*range(3, 8)],
        [11, 12],
    )


def test_a_script_that_stays_on_the_cpu_of_a_gpu_build_is_recorded(quick, tmp_path):
    done = quick("import torch\nx = torch.ones(4)\nx.exp()", prelude=FAKE.format(""))
    assert (done.count("aten::exp"), done.notes["trace"]["steps"]) == (1, [])
    assert {call["cuda"] for call in fake_cuda.calls(tmp_path) if "cuda" in call} == {True}
    assert not any("no kernel" in warning for warning in done.notes["warnings"])


def test_the_queue_is_emptied_just_before_the_timed_steps_and_not_in_them(quick, tmp_path):
    source = MODEL + "import fake_cuda\nfor n in range(9):\n    fake_cuda.note(n)\n    step()\n"
    quick(source, prelude=FAKE.format(""))
    kept = ("synchronize", "_enable_profiler", *range(9))
    names = [call["name"] for call in fake_cuda.calls(tmp_path) if call["name"] in kept]
    assert names[names.index(2) : names.index(7) + 1] == [
        *(2, "synchronize", "_enable_profiler"),
        *(3, 4, 5, 6, 7),
    ]


@pytest.mark.parametrize("before", range(14))
def test_a_capture_is_left_alone_and_its_replays_are_the_steps(quick, before):
    source = f"""
for _ in range({before}):
    step()
graph = torch.cuda.CUDAGraph()
graph.capture_begin()
step()
graph.capture_end()
for _ in range(9):
    graph.replay()
"""
    uncalibrated = "from dltoolkit.recording import saver; saver.calibrate = lambda _: None"
    prelude = f"{FAKE.format('')}; {uncalibrated}"
    done = quick(MODEL + source, prelude=prelude, detail="full" if before > 9 else "light")
    assert "5 steps (CUDAGraph.replay)" in done.stderr
    assert "failed" not in done.stderr
    assert (done.count("aten::exp"), done.count("aten::addmm"), done.turns) == (5, 0, 9)


def test_only_the_gpu_with_our_memory_is_synchronized(quick, tmp_path):
    quick(TRAINING, prelude=FAKE.format("holding=1"))
    assert {call["device"] for call in fake_cuda.calls(tmp_path) if "device" in call} == {1}


def test_a_trace_without_kernels_comes_with_kinetos_message(quick, tmp_path):
    log = (
        "USDT:2026-01-01 12:00:00 7:7 ActivityProfilerController.cpp:415] profiler_start\n"
        "WARNING:2026-01-01 12:00:00 7:7 init.cpp:171] CUPTI initialization failed\n"
        "another thread's line\n"
    )
    done = quick(TRAINING, prelude=FAKE.format(f"complaint={log!r}"))
    [warning] = [text for text in analyze(done.folder).warnings if "no kernel" in text]
    assert "said: CUPTI initialization failed." in warning
    assert "profiler_start" not in done.stderr + warning
    assert "another thread's line" in done.stderr
    assert {call["level"] for call in fake_cuda.calls(tmp_path) if "level" in call} == {"2"}


def test_an_optimizer_that_drives_another_makes_one_step(quick):
    source = """
        import torch
        class ZeroOptimizer:
            def step(self):
                for _ in range(3):
                    inner.step()
        weight = torch.ones(4, requires_grad=True)
        inner, outer = torch.optim.SGD([weight]), ZeroOptimizer()
        for _ in range(12):
            weight.exp().sum().backward()
            outer.step()
    """
    done = quick(source)
    assert (done.count("aten::exp"), done.turns) == (5, 12)


def test_a_step_that_the_scaler_skips_is_a_step(quick):
    source = """
        import torch
        weight = torch.ones(4, requires_grad=True)
        optimizer, scaler = torch.optim.SGD([weight]), torch.amp.GradScaler("cpu")
        for number in range(12):
            optimizer.zero_grad()
            scaler.scale(weight.exp().sum() * (torch.inf if number in (4, 5) else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    """
    done = quick(source)
    assert (done.count("aten::exp"), done.count("Optimizer.step#SGD.step")) == (5, 3)
    assert done.turns == 12


def test_shards_have_their_roles(quick):
    source = """
        import os, torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=0, world_size=1)
        model = torch.nn.Linear(100, 100, bias=False)
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (1,)))
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        for _ in range(13):
            model(torch.ones(2, 100)).sum().backward()
            optimizer.step()
    """
    done = quick(source, detail="full", env={"GLOO_SOCKET_IFNAME": "lo"})
    roles = {t.get("role") for t in done.notes["memory"]["older"] if t["bytes"] == 40_000}
    assert roles >= {"parameter", "gradient", "optimizer state"}, done.stderr


def test_the_step_that_waits_for_a_slow_ranks_export_is_not_of_the_pace(quick):
    source = """
        import os, torch, torch.distributed as dist, fake_cuda
        def train(rank):
            fake_cuda.state.started = True
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            weight = torch.ones(4, requires_grad=True)
            optimizer = torch.optim.SGD([weight])
            for _ in range(12):
                weight.sum().backward()
                dist.all_reduce(weight.grad)
                optimizer.step()
        torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    """
    done = quick(
        source, prelude=FAKE.format("export_seconds=0.3"), env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    for rank in (0, 1):  # The timed steps are 3 to 7.
        clock = msgspec.json.decode((done.folder / f"detail/clock.rank{rank}.json").read_bytes())
        assert (clock["series"][0][0], sum(count for _, count, _ in clock["series"])) == (9, 3)


JAX = """
import jax, jax.numpy as jnp
advance, x = jax.jit(jnp.cos), jnp.ones(4)
for number in range(40):
    x = advance(x)
"""


def test_jax_tunes_itself_undisturbed(quick, jax):
    late = "    if number == 9:\n        jax.jit(jnp.sin)(x)\n"  # It is tuned in the timed steps.
    done = quick(JAX + late, env={"JAX_ENABLE_PGLE": "true", "JAX_PGLE_PROFILING_RUNS": "3"})
    assert (done.returncode, done.notes["trace"]["steps"]) == (0, [7, 8, 9, 10, 11]), done.stderr


def test_jax_on_a_gpu_is_not_waited_for_in_each_step(quick, jax):
    prelude = """
        import jax, sys
        def block(x, block=jax.block_until_ready):
            print(sys.modules["__main__"].number)
            return block(x)
        jax.default_backend, jax.block_until_ready = lambda: "gpu", block
    """
    done = quick(JAX, prelude=textwrap.dedent(prelude))
    # When the opening ends, round the timed steps, after the unprofiled ones, and ever more rarely.
    assert sorted(set(map(int, done.stdout.split()))) == [1, 2, 7, 10, 14, 18, 26]
    assert any("no kernel" in warning for warning in done.notes["warnings"])


def test_saved_and_exported_tensors_are_in_use(quick):
    source = """
        import io, numpy, torch
        A = torch.randn(300, 300)
        def step():
            A.T @ A.T
            torch.save(A @ A, io.BytesIO())
            numpy.from_dlpack(A @ A.T)
            torch.utils.dlpack.to_dlpack(A.T @ A)
            A.mul_(A.sign())
        for _ in range(14):
            step()
    """
    unused = "SELECT DISTINCT source_line FROM avoidable_work WHERE kind = 'unused'"
    assert select(quick(source, step="step", detail="full").folder, unused) == [(5,)]
