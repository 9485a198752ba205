"""Each rule on a simulated program, against the gain that its fixed twin really shows."""

import pytest
from simulator import Simulator
from support import MS, US, about, analyze, rules_of

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


@pytest.fixture
def play(tmp_path):
    def play(program, steps=6, gpu=True, name="trace", **options):
        sim = Simulator(gpu=gpu)
        with sim.frame("train.py(1): main"):
            for number in range(steps):
                with sim.step():
                    program(sim, number, **options)
        return analyze(sim.write(tmp_path / f"{name}{sorted(options.items())}.json"))

    return play


def compute(sim, kernels=10, us=1000):
    with sim.frame("model.py(7): forward"):
        for _ in range(kernels):
            with sim.op("aten::mm"):
                sim.work(5)
                sim.launch("ampere_fp16_s16816gemm_fp16_128x64_tn", us)


def paced(sim):
    """Keeps the host one kernel ahead of the device, as a full queue would."""
    sim.now = max(sim.now, sim.free[7] - 1000)


def healthy(sim, _):
    compute(sim)
    paced(sim)


def loading(sim, _, load_us, loader=LOADER):
    with sim.annotation(loader), sim.frame("data.py(5): __getitem__"):
        sim.work(load_us)
    healthy(sim, _)


def test_a_busy_device_is_called_healthy(play):
    report = play(healthy)
    assert report.findings == []
    assert "healthy" in report.verdict
    assert report.step_ns == 10 * MS
    assert {skipped.rule for skipped in report.skipped} >= {"input-stall", "gc-pause"}


def test_input_stall_saves_the_idle_part_of_loading(play):
    slow, fixed = play(loading, load_us=6000), play(loading, load_us=100)
    (finding,) = slow.findings
    assert (finding.rule, str(finding.source)) == ("input-stall", "data.py:5 in __getitem__")
    assert not finding.source.exact
    assert "num_workers" in finding.fix
    assert finding.saving_ns == pytest.approx(slow.step_ns - fixed.step_ns, rel=0.05)
    assert fixed.findings == []


def test_loading_behind_a_busy_device_costs_nothing(play):
    assert play(loading, load_us=900).findings == []


@pytest.mark.parametrize(
    ("loader", "advice"),
    [
        (LOADER.replace("SingleProcess", "MultiProcessing"), "persistent"),
        ("load_batch", "background"),
    ],
)
def test_input_advice_fits_the_loader(play, loader, advice):
    (finding,) = play(loading, load_us=6000, loader=loader).findings
    assert advice in finding.fix


def test_a_loader_that_stalls_in_every_fourth_step_is_found(play):
    report = play(lambda sim, n: loading(sim, n, 21_000 if n % 4 == 3 else 10), steps=8)
    assert report.step_ns == 10 * MS
    assert report.findings[0].saving_ns == pytest.approx(20 * MS / 4, rel=0.05)


def test_launch_bound_is_below_the_gain_of_one_graph(play):
    def program(sim, _, graph):
        if graph:
            correlation = sim.call("cudaGraphLaunch", 20)
            for _ in range(200):
                sim.enqueue("kernel", "mm_kernel", 2, correlation)
            sim.now = sim.free[7] - 100
        else:
            compute(sim, kernels=200, us=2)

    slow, fixed = play(program, graph=False), play(program, graph=True)
    (finding,) = slow.findings
    assert (finding.rule, finding.source.function) == ("launch-bound", "forward")
    gain = slow.step_ns - fixed.step_ns
    assert finding.evidence["gaps_ns"] == pytest.approx(gain, rel=0.01)
    assert finding.saving_ns == pytest.approx(gain - finding.evidence["profiler_ns"], rel=0.01)
    assert any("profiler itself" in warning for warning in slow.warnings)
    assert fixed.findings == []


def test_tiny_operators_on_a_cpu(play):
    def program(sim, _, count, us):
        with sim.frame("md.py(3): forces"), sim.frame("md.py(9): <listcomp>"):
            for _ in range(count):
                sim.cpu_op("aten::mul", us)
                sim.work(3)

    (finding,) = play(program, gpu=False, count=500, us=4).findings
    assert (finding.rule, str(finding.source)) == ("launch-bound", "md.py:9 in forces")
    assert play(program, gpu=False, count=500, us=400).findings == []
    assert play(program, gpu=False, count=20, us=4).findings == []


def test_tiny_operators_on_a_slow_cpu(play):
    def program(sim, _, view_us):
        for _ in range(200):
            sim.cpu_op("aten::select", view_us)
            sim.cpu_op("aten::mul", 90)

    assert rules_of(play(program, gpu=False, view_us=15)) == ["launch-bound"]
    assert rules_of(play(program, gpu=False, view_us=2)) == []


def test_tiny_operators_that_lose_their_core(play):
    def program(sim, _, long_dims):
        for call in range(500):
            dims, us = (long_dims, 20_000) if call % 100 == 0 else ([16, 3], 4)
            with sim.span("cpu_op", "aten::abs", {"Input Dims": [dims], "Input type": ["float"]}):
                sim.work(us)

    assert rules_of(play(program, gpu=False, long_dims=[16, 3])) == ["launch-bound"]
    assert rules_of(play(program, gpu=False, long_dims=[8192, 4096])) == []


def reading(sim, _, read, after_us=3000):
    compute(sim)
    if read:
        with sim.frame("train.py(20): log"), sim.op("aten::item"):
            sim.copy("DtoH (Device -> Pageable)", 1, 4)
            sim.synchronize()
    sim.work(after_us)
    paced(sim)


def test_host_sync_saves_the_idle_time_after_it(play):
    slow, fixed = play(reading, read=True), play(reading, read=False)
    (finding,) = slow.findings
    assert (finding.rule, finding.source.function) == ("host-sync", "log")
    assert finding.saving_ns == pytest.approx(slow.step_ns - fixed.step_ns, rel=0.05)
    assert fixed.findings == []


def test_a_long_sync_with_little_after_it_is_harmless(play):
    assert play(reading, read=True, after_us=50).findings == []


def test_a_wait_on_an_idle_device_is_not_for_the_device(play):
    def program(sim, _):
        compute(sim, us=5)
        sim.call("cudaDeviceSynchronize", 10_000)

    assert play(program).findings == []


def test_blocking_copy(play):
    def program(sim, _, blocking):
        with sim.frame("train.py(30): to_device"), sim.op("aten::to"), sim.op("aten::copy_"):
            if blocking:
                sim.copy("HtoD (Pageable -> Device)", 4000, 48_000_000)
            else:
                name = "Memcpy HtoD (Pinned -> Device)"
                sim.enqueue("gpu_memcpy", name, 4000, sim.call("cudaMemcpyAsync", 5), stream=9)
        healthy(sim, _)

    slow, fixed = play(program, blocking=True), play(program, blocking=False)
    (finding,) = slow.findings
    assert (finding.rule, finding.source.function) == ("blocking-copy", "to_device")
    assert "48 MB" in finding.detail
    assert "tensor.pin_memory()" in finding.fix
    assert "DataLoader" not in finding.fix
    assert finding.saving_ns == pytest.approx(slow.step_ns - fixed.step_ns, rel=0.05)
    assert fixed.findings == []


@pytest.mark.parametrize("gpu", [True, False])
def test_gc_pauses_are_averaged_over_the_steps(play, gpu):
    def program(sim, number, pause_us):
        if number == 3:
            with sim.frame("Python GC"):
                sim.work(pause_us)
        if gpu:
            compute(sim)
            sim.synchronize()
        else:
            sim.cpu_op("aten::mm", 10_000)

    (finding,) = play(program, gpu=gpu, pause_us=30_000).findings
    assert (finding.rule, finding.saving_ns) == ("gc-pause", about(30 * MS // 6))
    quiet = play(program, gpu=gpu, pause_us=100)
    assert quiet.findings == []
    assert "gc-pause" not in [skipped.rule for skipped in quiet.skipped]


def allocating(sim, number, until):
    if number < until:
        with sim.frame("train.py(40): tidy"):
            sim.call("cudaFree", 2000)
        with sim.op("aten::empty"):
            sim.call("cudaMalloc", 1000)
    compute(sim)
    sim.synchronize()


def test_allocator_churn(play):
    slow, fixed = play(allocating, until=6), play(allocating, until=0)
    (finding,) = slow.findings
    assert (finding.rule, finding.source.function) == ("allocator-churn", "tidy")
    assert "empty_cache" in finding.fix
    assert about(finding.saving_ns) == slow.step_ns - fixed.step_ns == 3 * MS


def test_a_pool_that_grows_once_is_no_churn(play):
    assert play(allocating, until=1).findings == []


def test_without_steps_one_long_free_among_short_ones_is_warm_up(play):
    def program(sim, _, first_us):
        with sim.op("aten::conv2d"):
            sim.call("cudaFree", first_us)
        for _ in range(5):
            allocating(sim, 0, until=1)

    assert rules_of(play(program, steps=1, first_us=2000)) == ["allocator-churn"]
    (finding,) = play(program, steps=1, first_us=500_000).findings
    assert finding.rule == "warm-up"
    assert "sets itself up" in finding.detail


def starting(sim, number):
    with sim.op("aten::conv2d"):
        sim.launch("conv_kernel", 1000, call_us=500_000 if number == 0 else 5)
    compute(sim)
    sim.synchronize()


def test_a_slow_first_step_is_left_out_of_the_figures(play):
    report = play(starting)
    (finding,) = report.findings
    assert (finding.rule, finding.saving_ns) == ("warm-up", None)
    assert finding.evidence["once_ns"] == (500_000 - 5) * US
    assert report.step_ns == pytest.approx(11 * MS, rel=0.01)


def test_a_slow_launch_in_the_only_step_is_warm_up(play):
    (finding,) = play(starting, steps=1).findings
    assert (finding.rule, finding.saving_ns) == ("warm-up", about(500 * MS))


def test_a_launch_that_waits_for_a_full_queue_is_not_warm_up(play):
    def program(sim, _):
        compute(sim, us=10_000)
        with sim.op("aten::mm"):
            sim.launch("mm_kernel", 10_000, call_us=90_000)

    assert play(program, steps=1).findings == []


def job(folder, loads_us, overlapped=False):
    """Ranks that load, compute 10 ms and then all-reduce for 4 ms once all have arrived."""
    folder.mkdir()
    for rank, load_us in enumerate(loads_us):
        sim = Simulator(rank, len(loads_us))
        for _ in range(4):
            with sim.step():
                with sim.annotation(LOADER):
                    sim.work(load_us)
                compute(sim)
                with sim.op("record_param_comms"):
                    us = 4000 + max(loads_us) - load_us
                    sim.launch("ncclDevKernel_AllReduce", us, stream=9 if overlapped else 7)
                sim.synchronize()
        sim.write(folder / f"rank{rank}.json")
    return analyze(folder)


def test_exposed_communication(tmp_path):
    slow, fixed = job(tmp_path / "a", [1, 1]), job(tmp_path / "b", [1, 1], overlapped=True)
    (finding,) = slow.findings
    assert finding.rule == "exposed-communication"
    assert finding.saving_ns == slow.step_ns - fixed.step_ns == 4 * MS
    assert fixed.findings == []


def test_waiting_for_a_slow_rank_is_charged_to_that_rank(tmp_path):
    report = job(tmp_path / "a", [1, 1, 20_000, 1])
    assert [(f.rule, f.rank) for f in report.findings] == [
        ("straggler", 2),
        ("exposed-communication", None),
    ]
    assert [f.saving_ns for f in report.findings] == about([20 * MS - 1000, 4 * MS])
    assert "for rank 2" in report.verdict


def test_missing_device_records_are_not_an_idle_device(play):
    def program(sim, _):
        for _ in range(200):
            with sim.op("aten::mm"):
                sim.call("cudaLaunchKernel", 5)

    report = play(program)
    assert rules_of(report) == []
    assert "missing" in report.verdict
    assert "idle" not in report.verdict
    assert {"launch-bound", "host-sync", "allocator-churn"} <= {s.rule for s in report.skipped}


def test_a_graph_whose_kernels_went_unrecorded_is_not_an_idle_device(play):
    def program(sim, _):
        correlation = sim.call("cudaGraphLaunch", 20)
        sim.free[7] = sim.now + 9000
        sim.enqueue("kernel", "last_kernel", 1000, correlation)
        sim.synchronize()

    report = play(program)
    assert report.findings == []
    assert "unrecorded" in report.verdict


def test_a_sync_in_every_fourth_step_does_not_hide_the_pace(play):
    def program(sim, number):
        compute(sim)
        if number % 4 == 3:
            sim.synchronize()

    assert play(program, steps=10).step_ns == pytest.approx(10 * MS, rel=0.01)


def test_a_slow_first_step_that_recurs_is_no_warm_up(play):
    report = play(lambda sim, n: loading(sim, n, 10 if n % 4 else 201_000), steps=8)
    assert rules_of(report) == ["input-stall"]
    assert report.findings[0].saving_ns == pytest.approx(200 * MS / 4, rel=0.02)


def test_exposed_transfers_that_do_not_block(play):
    def program(sim, _):
        sim.copy("HtoD (Pinned -> Device)", 5000, 10**8)
        compute(sim)

    (finding,) = play(program).findings
    assert (finding.rule, finding.saving_ns) == ("blocking-copy", 5 * MS)


def test_validation_after_the_last_inferred_step_is_judged(tmp_path):
    sim = Simulator()
    for _ in range(4):
        with sim.annotation("Optimizer.step#SGD.step"):
            healthy(sim, _)
    for _ in range(4):
        loading(sim, _, 50_000)
    report = analyze(sim.write(tmp_path / "t.json"))
    assert (report.steps, rules_of(report)) == (0, ["input-stall"])


def test_a_cut_off_file_is_judged_as_far_as_its_device_records_go(tmp_path):
    sim = Simulator()
    for _ in range(10):
        with sim.step():
            healthy(sim, _)
    sim.events.sort(key=lambda event: event["cat"] in ("kernel", "cuda_runtime"))
    text = sim.write(tmp_path / "t.json").read_text()
    first = text.index("cuda_runtime")
    (tmp_path / "some.json").write_text(text[: (first + len(text)) // 2])
    (tmp_path / "none.json").write_text(text[:first])
    assert "healthy" in analyze(tmp_path / "some.json").verdict
    assert "records are missing" in analyze(tmp_path / "none.json").verdict


def test_a_rank_without_device_records_is_left_out(tmp_path):
    for rank in (0, 1):
        sim = Simulator(rank, 2)
        for _ in range(4):
            with sim.step():
                healthy(sim, _)
        sim.events = [event for event in sim.events if not rank or event["cat"] != "kernel"]
        sim.write(tmp_path / f"{rank}.json")
    report = analyze(tmp_path)
    assert "healthy" in report.verdict
    assert report.warnings == ["Ranks without device records are left out of the figures: 1."]


def test_a_host_that_runs_ahead_does_not_set_the_pace(play):
    report = play(lambda sim, _: compute(sim))
    assert (report.step_ns, report.findings) == (10 * MS, [])
    assert any("runs ahead" in warning for warning in report.warnings)
