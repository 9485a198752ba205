"""The account of a job, from samples and ticks whose times are known by construction."""

import json
from unittest.mock import Mock

import pytest
from simulator import Simulator
from support import MS, analyze

from dltoolkit.common.places import Source
from dltoolkit.diagnosis.rules import between_steps, input_stall, launch_bound
from dltoolkit.ingest.enrich.recording.clock import steady
from dltoolkit.recording.clock.labels import Labeller
from dltoolkit.recording.clock.ledger import Ledger
from dltoolkit.recording.clock.series import MAX_ENTRIES, Series
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.syntax import Loop
from dltoolkit.store.clock import Steps

SCRIPT = """\
data = prepare()
for epoch in range(4):
    order = reorder(data)
    for number, batch in enumerate(order):
        train(batch)
        error = evaluate(batch)
        if number == 4:
            draw(batch)
    for batch in held_out:
        total += model(batch)
    torch.save(model, "last.pt")
torch.save(model, "final.pt")
"""
WORKERS = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
MODEL = ("/site-packages/torch/nn/modules/module.py", 1, "_call_impl")


def account(tmp_path, timeline, compiling=(), before=1):
    """`timeline` has (line, milliseconds), where None for a line is the end of a step.

    The line `before` runs for 700 ms before the first step.
    """
    (file := tmp_path / "train.py").write_text(SCRIPT)
    loop = Loop.at(((str(file), 5, "<module>"),))
    earlier = {(((str(file), before, "<module>"),), before in compiling): 700 * MS}
    ledger = Ledger(loop, 0, earlier, UserFiles())
    since_ns = 0
    for line, ms in timeline:
        if line:
            stack = (str(file), line, "<module>"), *[MODEL] * (line == 10)
            ledger.sample(stack, ms * MS, line in compiling)
            since_ns += ms * MS
        else:
            ledger.end_steps("plain", since_ns)
            since_ns = 0
    stretches, in_loop_ns, _ = ledger.closing(since_ns)
    found = {(s.part, s.line[1], s.recurs): s.ns / MS for s in stretches}
    return found, [steps.ns / MS for steps in ledger.series.entries], in_loop_ns


def test_a_validation_that_compiles_is_start_up_only_the_first_time(tmp_path):
    epoch = [*[(5, 50), (None, 0)] * 10, (10, 300)]
    found, _, _ = account(tmp_path, [*epoch * 3, (5, 50), (None, 0)], compiling=(5, 10))
    assert (found["start-up", 10, False], found["validation", 10, True]) == (300, 600)


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [(1, {("start-up", 3, False): 700}), (2, {("epoch-start", 3, True): 1300})],
)
def test_what_precedes_the_first_step_recurs_only_if_it_runs_again(tmp_path, epochs, expected):
    steps = [(5, 50), (None, 0)] * 10
    timeline = [*steps, *[(3, 600), *steps] * (epochs - 1)]
    assert account(tmp_path, timeline, before=3)[0] == expected


def test_what_was_compiled_before_the_first_step_is_start_up_though_its_line_recurs(tmp_path):
    steps = [(5, 50), (None, 0)] * 10
    found = account(tmp_path, [*steps, (3, 100), *steps, (3, 100), *steps], [3], before=3)[0]
    assert found == {("start-up", 3, False): 800, ("epoch-start", 3, True): 100}


@pytest.mark.parametrize(("below", "part"), [("optim/lbfgs.py", "other"), ("a.py", "validation")])
def test_a_stage_under_an_optimizer_is_no_validation(tmp_path, below, part):
    (file := tmp_path / "train.py").write_text(SCRIPT)
    ledger = Ledger(Loop.at(((str(file), 5, "<module>"),)), 0, {}, UserFiles())
    stack = (str(file), 10, "<module>"), (f"/site-packages/torch/{below}", 1, "step"), MODEL
    ledger.sample(stack, 300 * MS)
    (stretch,) = ledger.closing(300 * MS)[0]
    assert (stretch.part, stretch.recurs) == (part, part == "validation")


@pytest.mark.parametrize(
    ("line", "below", "compiles", "prepares"),
    [
        (2, "/site-packages/torch/functional.py", False, True),
        (2, "/site-packages/jax/_src/compiler.py", True, False),
        (2, "<frozen importlib._bootstrap>", False, False),
        (3, "/site-packages/torch/cuda/__init__.py", False, False),
        (3, "/site-packages/scipy/integrate.py", False, True),
    ],
)
def test_set_up_computes_in_a_loop_or_in_numpy(tmp_path, line, below, compiles, prepares):
    (file := tmp_path / "job.py").write_text("for x in xs:\n    f(x)\ng()\nfor x in xs:\n    h(x)")
    earlier = {(((str(file), line, "<module>"), (below, 1, "f")), compiles): 700 * MS}
    ledger = Ledger(Loop.at(((str(file), 5, "<module>"),)), 0, earlier, UserFiles())
    assert [(s.part, s.prepares) for s in ledger.closing(0)[0] if s.ns] == [("start-up", prepares)]
    assert ledger.closing(0)[0][0].line[1] == (1 if prepares and line == 2 else line)


@pytest.mark.parametrize(
    ("code", "part"), [("x = teacher(z)", "epoch-start"), ("x = evaluate(z)", "validation")]
)
def test_a_model_that_runs_before_an_epochs_steps_makes_their_data(tmp_path, code, part):
    text = f"for _ in epochs:\n  with torch.no_grad():\n    {code}\n  for b in x:\n    train(b)"
    (file := tmp_path / "job.py").write_text(text)
    labeller = Labeller(Loop.at(((str(file), 5, "<module>"),)), UserFiles())
    assert labeller.label(((str(file), 3, "<module>"), MODEL)).part == part


def test_a_wait_for_queued_steps_is_no_part_of_the_pause_beside_it(tmp_path):
    (file := tmp_path / "train.py").write_text(SCRIPT)
    ledger = Ledger(Loop.at(((str(file), 5, "<module>"),)), 0, {}, UserFiles())
    for _ in range(10):
        ledger.end_steps("plain", MS)
    ledger.sample_behind(20 * MS)
    ledger.sample(((str(file), 3, "<module>"),), 30 * MS)
    ledger.end_steps("plain", 51 * MS)
    assert [(s.part, s.ns) for s in ledger.closing(0)[0] if s.ns] == [("epoch-start", 30 * MS)]


@pytest.mark.parametrize(("later", "total_ms"), [(2, 900), (0, 2000)])
def test_a_validation_under_the_profiler_counts_as_long_as_its_other_runs(
    tmp_path, later, total_ms
):
    (file := tmp_path / "train.py").write_text(SCRIPT)
    ledger = Ledger(Loop.at(((str(file), 5, "<module>"),)), 0, {}, UserFiles())
    for kind, ms in [("disturbed", 2000), *[("plain", 300)] * later]:
        for _ in range(9):
            ledger.end_steps(kind, 50 * MS)
        ledger.sample(((str(file), 10, "<module>"), MODEL), ms * MS)
        ledger.end_steps(kind, (50 + ms) * MS)
    stretches, _, recording_ns = ledger.closing(0)
    assert [(s.part, s.ns) for s in stretches if s.ns] == [("validation", total_ms * MS)]
    assert recording_ns == (2000 + 300 * later - total_ms) * MS


def test_each_part_gets_its_time_and_its_line(tmp_path):
    step = [(6, 10), (4, 5), (5, 35), (None, 0)]
    epoch = [*step * 5, (8, 90), *step * 5, (9, 100), (10, 300), (11, 200)]
    timeline = [*epoch, *[(3, 60), (4, 40), *epoch] * 3, (12, 150)]
    found, steps, in_loop_ns = account(tmp_path, timeline)
    assert found == pytest.approx(
        {
            ("start-up", 1, False): 700,
            ("validation", 9, True): 400,
            ("validation", 10, True): 1200,
            ("checkpoint", 11, True): 800,
            ("checkpoint", 12, False): 150,
            ("epoch-start", 3, True): 180,
            ("epoch-start", 4, True): 120,
            ("other", 8, True): 360,
        },
        abs=15,  # The first batch of an epoch is all counted as its start.
    )
    assert (steps, in_loop_ns) == (pytest.approx([50] * 40, abs=0.001), pytest.approx(0, abs=9))


@pytest.mark.parametrize(
    ("call", "function", "inner", "part", "line"),
    [
        ("keep(model)", "keep", "write(ckpt_path, model)", "checkpoint", 6),
        ("save_all(model)", "write", "file.write(data)", "checkpoint", 6),
        ("solve(x, use_checkpoint)", "solve", "u = svd(x)", "other", 6),
        ("solve(x)", "solve", "context.save_for_backward(x)", "other", 6),
        ("model.forward(x)", "forward", "y = checkpoint(layer, x)", "validation", 4),
    ],
)
def test_a_checkpoint_is_told_by_what_is_called(tmp_path, call, function, inner, part, line):
    (file := tmp_path / "job.py").write_text(
        f"for n in range(9):\n    train()\n    if n == 4:\n        {call}\ndef f():\n    {inner}\n"
    )
    labeller = Labeller(Loop.at(((str(file), 2, "<module>"),)), UserFiles())
    label = labeller.label(((str(file), 4, "<module>"), (str(file), 6, function)))
    assert (label.part, label.line[1]) == (part, line)


def test_what_runs_in_every_second_step_from_the_start_is_between_the_steps(tmp_path):
    step = [(5, 30), (None, 0)]
    found, steps, _ = account(tmp_path, [(8, 200), *step, *step] * 20)
    assert found["other", 8, True] >= 18 * 200
    assert steps[-30:] == pytest.approx([30] * 30, abs=0.001)


def test_what_runs_in_every_step_is_of_the_step_even_when_it_is_slow(tmp_path):
    lengths = [10, 12, 9, 11, 80, 10, 60, 10]
    found, steps, _ = account(
        tmp_path, [x for ms in lengths for x in ((6, ms), (5, 30), (None, 0))]
    )
    assert (list(found), steps) == ([("start-up", 1, False)], [30 + ms for ms in lengths])


def test_a_series_stays_small_and_loses_no_time():
    series = Series()
    for number in range(100_000):
        series.add(Steps(number, 1, number), is_regular=True)
    assert len(series.entries) <= MAX_ENTRIES
    assert sum(steps.ns for steps in series.entries) == sum(range(100_000))
    assert max(steps.count for steps in series.entries) < 1000


@pytest.mark.parametrize("host_ms", [5, 25, 42, 45])
def test_a_host_that_runs_ahead_keeps_the_devices_pace(host_ms):
    series, host, device = Series(), 0, 0
    for number in range(1, 101):
        host += host_ms * MS
        device = max(device, host - host_ms * MS) + 50 * MS
        series.add(Steps(number, 1, host_ms * MS), is_regular=True)
        if number in (4, 8, 16, 32, 64):
            series.waited(device - host)
            host = device
    kept = steady(series.entries)
    assert sum(steps.ns for steps in kept) / sum(steps.count for steps in kept) == 50 * MS


@pytest.mark.parametrize(
    ("lengths", "pace"),
    [
        ([20] * 20 + [100] * 30, 100),  # A queue has run dry.
        ([660, *[20] * 7] * 6 + [660, 20], 100),  # Eight workers deliver in bursts.
        ([50] * 15 + [5000] + [50] * 4, 50),  # One accident.
        ([40, 60] * 10, 50),
    ],
)
def test_the_pace_is_that_of_the_later_steps_in_whole_rounds(lengths, pace):
    kept = steady([Steps(number, 1, ns) for number, ns in enumerate(lengths)])
    assert sum(steps.ns for steps in kept) / sum(steps.count for steps in kept) == pace


def job_report(tmp_path, stretches, loaders=(), series=(), workers=(), steps=100, **more):
    """Profiled steps of 40 ms, half of it loading. The job made 100 steps of 30 ms."""
    sim = Simulator(gpu=False)
    for _ in range(6):
        with sim.step():
            with sim.annotation(WORKERS if workers else "load_batch"):
                sim.work(20_000)
            sim.cpu_op("aten::mm", 20_000)
    stretches = [("steps", 3, 3000, False), ("start-up", 1, 2000, False), *stretches]
    job = {"wall_ns": sum(s[2] for s in stretches) * MS + 500 * MS, "recording_ns": 500 * MS}
    job |= {"has_ended": True, "steps": steps, "series": series}
    job["stretches"] = [
        {"part": part, "line": ["train.py", line, "main"], "ns": ms * MS, "recurs": recurs}
        for part, line, ms, recurs in stretches
    ]
    pace = {"step_ns": 30 * MS, "samples_ns": [30 * MS]}
    lines = {"train.py": {"13": "gc.collect()"}}
    sim.header["recording"] = {"lines": lines, "pace": pace, "job": job, "loaders": loaders}
    sim.header["recording"] |= {"workers": workers, **more}
    sim.write(tmp_path / "trace.json")
    return analyze(tmp_path / "trace.json")


def loader(line, size, feeds, workers=0):
    return {"made_at": ["train.py", line, "main"], "batch_size": size, "workers": workers} | {
        "persistent": False,
        "feeds_steps": feeds,
    }


def test_findings_are_ranked_by_what_they_save_of_the_job(tmp_path):
    stretches = [("validation", 9, 6000, True), ("checkpoint", 11, 400, True)]
    report = job_report(tmp_path, stretches, [loader(2, 64, True), loader(7, 1, False)])
    assert (report.step_ns, report.between_steps_ns) == (94 * MS, 64 * MS)
    found = [(f.rule, f.saving_ns / MS) for f in report.findings]
    assert found == [("between-steps", 60), ("input-stall", pytest.approx(15, abs=0.1))]
    assert (report.findings[0].source.line, "from 1 to 64" in report.findings[0].fix) == (7, True)
    job = json.loads(report.to_json())["job"]
    assert [(part["part"], part["ns"] // MS) for part in job["parts"]] == [
        *(("start-up", 2000), ("steps", 3000), ("validation", 6000)),
        *(("checkpoint", 400), ("epoch-start", 0), ("other", 500)),
    ]
    assert "100 steps · 94 ms a step, 64 ms of it between steps" in str(report)


@pytest.mark.parametrize(
    ("stretch", "fix"),
    [
        (("epoch-start", 3, 2000, True), "persistent_workers=True"),
        (("checkpoint", 11, 1000, True), "Save half as often"),
        (("checkpoint", 11, 2000, True), "Save a tenth as often"),
        (("other", 13, 2000, True), "Delete this gc.collect()"),
        (("other", 14, 1000, True), "half as often"),
        (("checkpoint", 12, 2000, False), None),  # Once, at the end.
        (("validation", 9, 300, True), None),
    ],
)
def test_only_large_parts_that_recur_are_findings(tmp_path, stretch, fix):
    report = job_report(tmp_path, [stretch], [loader(2, 64, True, workers=4)])
    fixes = [finding.fix for finding in report.findings if finding.rule == "between-steps"]
    assert [fix in text for text in fixes] == [True] * bool(fix)


@pytest.mark.parametrize(("growth", "is_shown"), [(1, True), (0, False)])
def test_steps_that_slow_down_are_shown(tmp_path, growth, is_shown):
    series = [[n, 1, (20 + growth * n + 200 * (n == 25)) * MS] for n in range(30)]
    assert ("The steps slow down" in str(job_report(tmp_path, [], series=series))) == is_shown


@pytest.mark.parametrize(("ms", "rules"), [(36_000, []), (3_000, ["input-stall"])])
def test_the_set_up_of_a_job_that_never_made_a_step_is_promised_nothing(tmp_path, ms, rules):
    report = job_report(tmp_path, [("other", 20, ms, False)], steps=0, pace=None)
    assert [finding.rule for finding in report.findings] == rules
    assert ("36 s at train.py:20, where no step ended" in report.verdict) == (not rules)


@pytest.mark.parametrize(("step_ms", "is_blamed"), [(3, True), (6, False)])
def test_the_verdict_says_when_tiny_operators_are_slow_only_under_the_profiler(
    tmp_path, monkeypatch, step_ms, is_blamed
):
    monkeypatch.setattr(launch_bound, "MIN_SHARE", 2)
    sim = Simulator(gpu=False)
    for _ in range(6):
        with sim.step():
            for _ in range(400):
                sim.cpu_op("aten::add", 10)
            sim.cpu_op("aten::mm", 2_000)
    sim.header["recording"] = {"lines": {}, "pace": {"step_ns": step_ms * MS, "samples_ns": []}}
    verdict = analyze(sim.write(tmp_path / "trace.json")).verdict
    assert ("The profiler causes most of that" in verdict) == is_blamed


def test_a_collection_inside_validation_gains_only_its_own_time(tmp_path):
    stretches = [("validation", 13, 3000, True), ("validation", 9, 1000, True)]
    finding = job_report(tmp_path, stretches).findings[0]
    assert (finding.fix.startswith("Delete"), finding.saving_ns) == (True, 30 * MS)


def test_workers_that_only_stack_samples_are_told_to_take_whole_batches(tmp_path):
    feeding, lines = loader(2, 64, True, workers=1), [[["data.py", 7, "__getitem__"], 6 * MS]]
    workers = [{"loader": feeding, "batches": 10, "ns": 600 * MS, "lines": lines}]
    [finding] = job_report(tmp_path, [], [feeding], workers=workers, account={"cores": 2}).findings
    assert (finding.source.line, "BatchSampler" in finding.fix) == (2, True)


def test_a_slow_worker_has_its_line(tmp_path):
    feeding, lines = loader(2, 64, True, workers=2), [[["data.py", 7, "__getitem__"], 450 * MS]]
    workers = [{"loader": feeding, "batches": 10, "ns": 600 * MS, "lines": lines}]
    [finding] = job_report(tmp_path, [], [feeding], workers=workers).findings
    assert "60 ms for a batch, 75% of it at data.py:7 in __getitem__" in finding.detail


@pytest.mark.parametrize(("cores", "line"), [(2, 30), (16, None)])
def test_workers_without_spare_cores_are_told_at_the_data_sets_line(tmp_path, cores, line):
    feeding = loader(2, 64, True, workers=1)
    spent = {"lines": [[["data.py", 7, "decode"], 450 * MS]]}
    spent["calls"] = [[["data.py", 30, "__getitem__"], 450 * MS]]
    workers = [{"loader": feeding, "batches": 10, "ns": 600 * MS} | spent]
    report = job_report(tmp_path, [], [feeding], workers=workers, account={"cores": cores})
    finding = report.findings[0]
    assert (finding.source and finding.source.line) == line
    assert ("Raise num_workers" in finding.fix) == (line is None)


def sampled(line, inside, ms):
    lines = [["train.py", line, "main"]]
    return {"lines": lines, "activity": "python", "callee": "", "inside": inside, "ns": ms * MS}


@pytest.mark.parametrize(("inside", "line"), [("torch.rebuild_storage_fd", 8), ("torch.get", 9)])
def test_a_validation_that_takes_over_tensors_is_told_at_its_own_loader(tmp_path, inside, line):
    loaders = [loader(2, 64, True), loader(7, 64, False, 4), loader(8, 64, False, 4)]
    code = {"7": "held = DataLoader(a)", "8": "tests = DataLoader(b)", "9": "for x in tests:"}
    more = {"lines": {"train.py": code}, "account": {"samples": [sampled(9, inside, 60)]}}
    finding = job_report(tmp_path, [("validation", 9, 6000, True)], loaders, **more).findings[0]
    assert (finding.source.line, "num_workers=0" in finding.fix) == (line, line == 8)


def test_a_validation_that_mostly_draws_is_told_to_draw_less(tmp_path):
    samples = [sampled(9, "matplotlib.draw", 60) | {"chore": "plot"}, sampled(5, "", 30)]
    report = job_report(tmp_path, [("validation", 9, 6000, True)], account={"samples": samples})
    assert report.findings[0].fix.startswith("Draw far fewer")


@pytest.mark.parametrize(("compute_ms", "waits"), [(4, True), (1, False)])
def test_fetching_a_result_is_a_wait_if_the_steps_work_takes_that_long(compute_ms, waits):
    run = Mock(bare_code_at=lambda _: "all[n] = onp.asarray(", cost=lambda *_: compute_ms * MS)
    row = {"per_step_ns": 3 * MS, "source_file": None, "source_line": None}
    assert between_steps._waits_for_steps(Mock(run=run, step_ns=1 * MS), row) == waits


def test_dense_bfgs_gains_its_time_in_the_steps_and_between_them(tmp_path):
    account = {"samples": [sampled(9, "scipy._minimize_bfgs", 80), sampled(5, "", 20)]}
    finding = job_report(tmp_path, [("other", 9, 6000, True)], account=account).findings[0]
    assert "L-BFGS-B" in finding.fix and finding.saving_ns == 0.8 * 90 * MS


def test_a_pace_on_a_gpu_is_said_to_include_cupti(tmp_path):
    sim = Simulator()
    for _ in range(6):
        with sim.step():
            sim.kernel_op("aten::mm", 20_000)
            sim.synchronize()
    sim.header["recording"] = {"lines": {}, "pace": {"step_ns": 20 * MS, "samples_ns": []}}
    assert "CUPTI" in str(analyze(sim.write(tmp_path / "gpu.json")))
    assert "CUPTI" not in str(job_report(tmp_path, []))


@pytest.mark.parametrize("kind", ["timed", "disturbed"])
def test_a_line_that_a_profiler_slows_is_not_work_between_steps(tmp_path, kind):
    (file := tmp_path / "train.py").write_text(SCRIPT)
    ledger = Ledger(Loop.at(((str(file), 5, "<module>"),)), 0, {}, UserFiles())
    ledger.end_steps("plain", 50 * MS, 10)
    ledger.sample(((str(file), 8, "<module>"),), 200 * MS)
    ledger.end_steps(kind, 200 * MS)
    assert (ledger.closing(0)[0], ledger.profiled.ns) == ([], 200 * MS)


@pytest.mark.parametrize(("making_ms", "saving_ms"), [(5, 10), (14, None)])
def test_workers_are_dropped_if_a_batch_is_quicker_to_make_than_to_hand_over(
    tmp_path, monkeypatch, making_ms, saving_ms
):
    monkeypatch.setattr(input_stall, "main_source", lambda _: Source("train.py", 4, "main", True))
    feeding, lines = loader(2, 64, True, workers=2), [[["data.py", 7, "get"], 40 * MS]]
    workers = [{"loader": feeding, "batches": 10, "ns": 10 * making_ms * MS, "lines": lines}]
    account = {"samples": [sampled(4, "torch.rebuild_storage_fd", 15), sampled(5, "", 15)]}
    [finding] = job_report(tmp_path, [], [feeding], workers=workers, account=account).findings
    assert ("num_workers=0" in finding.fix) == bool(saving_ms)
    assert not saving_ms or (finding.source.line, finding.saving_ns) == (2, saving_ms * MS)
