"""Rules that read a job's samples, on synthetic recordings whose steps take 40 ms."""

import msgspec
import pytest
from simulator import Simulator
from support import MS, analyze, rules_of

from dltoolkit.diagnosis.rules import thread_count
from dltoolkit.store.account import Account, Call, InnerLoop, Result, Sample, Switch, Threads, Visit

FILE = "/app/train.py"
MAIN, CALL, INNER, MODEL = ((FILE, n, "main" if n < 9 else "show") for n in (1, 2, 9, 3))


def python(sim, _step):
    sim.work(30_000)


@pytest.fixture
def play(tmp_path):
    """Each step is the program, and then a product of 10 ms."""

    def play(account, program=python, code="", pace_ms=40, series=(), stretches=(), **more):
        sim = Simulator(gpu=False)
        for step in range(4):
            with sim.step():
                program(sim, step)
                sim.cpu_op("aten::mm", 10_000)
        job = {"wall_ns": 10**10, "recording_ns": 0, "has_ended": True, "steps": 100}
        sim.header["recording"] = {
            "lines": {FILE: {"2": code}},
            "account": msgspec.to_builtins(account),
            "pace": {"step_ns": pace_ms * MS, "samples_ns": [pace_ms * MS]},
            "job": job | {"series": series, "stretches": stretches},
        } | more
        return analyze(sim.write(tmp_path / "trace.json"))

    return play


def seen(lines, ms, chore="", early_ms=0):
    return Sample(lines, "python", "lib.call", "lib.inner", ms * MS, chore, early_ms * MS)


def calling(lines, callee, ms, chore=""):
    return Sample(lines, "waiting", callee, callee, ms * MS, chore)


def first(report):
    finding = report.findings[0]
    return finding.rule, finding.source.line, finding.saving_ns and round(finding.saving_ns / MS)


@pytest.mark.parametrize(
    ("other_ms", "expected"), [(5, ("slow-python", 2, 30)), (15, ("slow-python", 9, 15))]
)
def test_a_chore_is_told_at_the_outermost_line_that_does_little_else(play, other_ms, expected):
    visits = [Visit(MAIN, None, 0), Visit(CALL, 0, 2), Visit(INNER, 1, 2)]
    samples = [seen([MAIN, CALL, INNER], 30 - other_ms, "plot"), seen([MAIN, MODEL], 10)]
    samples.append(seen([MAIN, CALL, (FILE, 10, "show")], other_ms))
    report = play(Account(2, visits, samples=samples))
    assert first(report) == expected and "figure" in report.findings[0].title


@pytest.mark.parametrize(
    ("subject", "callee", "words"),
    [
        ("checkpoint", "lightning.fit", "with a"),
        ("trainer", "pytorch_lightning.fit", "Set Model"),
        ("trainer", "transformers.train", "Set save_steps"),
        ("trainer", "other.fit", "settings of that library"),
    ],
)
def test_a_trainers_checkpoints_are_told_where_they_are_set(play, subject, callee, words):
    samples = [calling([MAIN], callee, 30, "checkpoint"), seen([MAIN, MODEL], 10)]
    report = play(Account(samples=samples, settings=[Switch(subject, CALL, "a")], driver=MAIN))
    assert first(report) == ("slow-python", 2, 30) and words in report.findings[0].fix


def test_a_chore_with_an_interval_is_told_where_that_is_set(play):
    samples = [seen([CALL], 30, "plot"), seen([MODEL], 10)]
    every = Switch(f"interval {FILE}:2", MAIN, "plot_every")
    report = play(Account(samples=samples, settings=[every]))
    assert first(report) == ("slow-python", 1, 30)
    assert report.findings[0].fix.startswith("Raise `plot_every` here, so that train.py:2")


@pytest.mark.parametrize(
    ("other", "lines"), [("gpytorch.Module.eval", [2]), ("torch.backward", [])]
)
@pytest.mark.parametrize("clearing", ["train", "set_train_data"])
def test_a_gaussian_process_that_only_predicts_is_told_not_to_train(play, other, lines, clearing):
    calls = [Call(f"gpytorch.ExactGP.{clearing}", 2), Call(other, 2)]
    predicting = Sample([MODEL], "python", "gpytorch.__call__", "", 40 * MS)
    report = play(Account(2, [Visit(CALL, None, 2, calls)], samples=[predicting]))
    assert [f.source.line for f in report.findings if f.rule == "repeated-work"] == lines


def test_checkpoints_between_the_steps_are_told_once(play):
    samples = [seen([MAIN], 40, "checkpoint"), seen([MAIN, MODEL], 40)]
    account = Account(samples=samples, settings=[Switch("checkpoint", CALL, "a")], driver=MAIN)
    stretches = [
        {"part": part, "line": MAIN, "ns": 4000 * MS, "recurs": part != "steps"}
        for part in ("steps", "checkpoint")
    ]
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), stretches=stretches)
    assert rules_of(report) == ["between-steps"] and first(report)[1:] == (2, 36)


@pytest.mark.parametrize(
    ("ms", "prepares", "lines"), [(9000, True, [9]), (7000, True, []), (9000, False, [])]
)
def test_a_loop_that_prepares_for_far_longer_than_the_steps_take(play, ms, prepares, lines):
    stretches = [{"part": "steps", "line": MAIN, "ns": 4000 * MS}]
    stretches.append({"part": "start-up", "line": INNER, "ns": ms * MS, "prepares": prepares})
    found = [f for f in play(Account(), stretches=stretches).findings if f.rule == "warm-up"]
    assert [(f.source.line, f.saving_ns) for f in found] == [(n, None) for n in lines]
    assert all("takes 9 s before" in f.detail for f in found)


@pytest.mark.parametrize(
    ("chore", "words"), [("input", "Prepare them once"), ("", "large batches")]
)
def test_a_validation_that_mostly_loads_is_told_to_keep_its_samples(play, chore, words):
    stretches = [
        {"part": part, "line": INNER, "ns": 4000 * MS, "recurs": part != "steps"}
        for part in ("steps", "validation")
    ]
    account = Account(samples=[seen([CALL, INNER], 40, chore), seen([MODEL], 40)])
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), stretches=stretches)
    assert first(report) == ("between-steps", 9, 36) and words in report.findings[0].fix


@pytest.mark.parametrize(("jump", "option"), [(7, "--warmup 80,"), (0, "a larger --warmup")])
def test_a_job_whose_pace_changes_is_told_from_which_step_to_record(play, jump, option):
    series = [[10 + 10 * n, 10, (40 if n < jump else 120) * MS] for n in range(30)]
    assert any(option in text for text in play(Account(), pace_ms=120, series=series).warnings)


@pytest.mark.parametrize(("hook", "lines"), [("on_step_end", [9]), ("forward", [])])
def test_a_trainers_callback_that_runs_the_model_in_every_step(play, hook, lines):
    inner = (FILE, 9, hook)
    visits = [Visit(MAIN, None, 0), Visit(inner, 0, 2, [Call("torch.Module.eval", 2)])]
    samples = [seen([MAIN, inner], 30), seen([MAIN, MODEL], 10)]
    account = Account(2, visits, samples=samples, driver=MAIN)
    findings = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000)).findings
    found = [(f.source.line, f.saving_ns) for f in findings if "callback" in f.title]
    assert found == [(line, 30 * MS) for line in lines]


@pytest.mark.parametrize(
    ("operator", "words"), [("cat", "list(loader)"), ("stack", "BatchSampler")]
)
def test_a_loader_that_joins_graphs_is_not_told_to_index_a_batch(play, operator, words):
    def program(sim, _step):
        with sim.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            sim.work(29_000)
            sim.cpu_op(f"aten::{operator}", 1000)

    samples = [Sample([CALL], "python", "torch.__next__", "torch.fetch", 30 * MS, "input")]
    loader = {"made_at": MODEL, "batch_size": 64, "workers": 0, "persistent": False}
    report = play(Account(samples=samples), program, "for batch in loader:", loaders=[loader])
    assert words in report.findings[0].fix


def test_a_figure_with_its_prediction_is_one_finding(play):
    samples = [seen([MAIN, CALL, INNER], 40, "plot"), seen([MAIN, MODEL], 40)]
    account = Account(2, [Visit(MAIN, None, 0), Visit(MODEL, 0, 2)], samples=samples)
    stretches = [
        {"part": part, "line": INNER, "ns": ms * MS, "recurs": part != "steps"}
        for part, ms in {"steps": 4000, "other": 2000, "validation": 2000}.items()
    ]
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), stretches=stretches)
    assert first(report) == ("between-steps", 2, 40)
    assert [finding.title for finding in report.findings] == [
        "Drawing figures takes much of the job"
    ]


@pytest.mark.parametrize(("subject", "rules"), [("sampler", []), ("trainer", ["between-steps"])])
def test_a_sampler_is_not_told_to_validate_less(play, subject, rules):
    account = Account(
        samples=[seen([MAIN], 80)], settings=[Switch(subject, CALL, "a")], driver=MAIN
    )
    stretches = [
        {"part": part, "line": MAIN, "ns": 4000 * MS, "recurs": part != "steps"}
        for part in ("steps", "validation")
    ]
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), stretches=stretches)
    assert rules_of(report) == rules


@pytest.mark.parametrize(
    ("code", "line"),
    [("@partial(jit, static_argnums=(0,))", 2), ("@partial(jit, static_argnums=1)", 3)],
)
def test_a_method_that_is_compiled_for_each_object_is_told_at_its_decorator(play, code, line):
    samples = [
        Sample([MAIN, MODEL], "compile", "jax.f", "", 20 * MS, "", 10 * MS),
        Sample([MAIN, MODEL], "jitted", "", "", 40 * MS),
        Sample([MAIN, INNER], "compile", "jax.f", "", 10 * MS),
    ]
    visits = [Visit(MAIN, None, 0), Visit(MODEL, 0, 2, [Call("jitted", 2, "self.step")])]
    account = Account(2, visits, samples=samples, settings=[Switch("jit step", CALL, "jit")])
    stretches = [
        {"part": "steps", "line": MAIN, "ns": 6000 * MS},
        {"part": "other", "line": INNER, "ns": 1000 * MS, "recurs": True},
    ]
    report = play(
        account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), code, 60, stretches=stretches
    )
    assert first(report) == ("recompile", line, 30)
    assert report.verdict.startswith("After its start-up, the job spends 43% compiling again")


def test_figures_between_the_steps_are_told_at_the_call_that_draws(play):
    samples = [seen([MAIN, CALL, INNER], 40, "plot"), seen([MAIN, MODEL], 40)]
    account = Account(2, [Visit(MAIN, None, 0), Visit(MODEL, 0, 2)], samples=samples)
    stretches = [
        {"part": part, "line": INNER, "ns": 4000 * MS, "recurs": part != "steps"}
        for part in ("steps", "other")
    ]
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), stretches=stretches)
    assert first(report) == ("between-steps", 2, 40) and "figures" in report.findings[0].fix


@pytest.mark.parametrize(
    ("code", "subject", "line", "words"),
    [
        ("return graph(self.items[i])", "", 2, "once"),
        ("self.graph()", "", 2, "__init__"),
        ("self.graph()", "transform graph", 3, "Unless graph is random"),
    ],
)
def test_a_data_sets_slow_function_is_told_where_it_is_called(play, code, subject, line, words):
    def program(sim, _step):
        with sim.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            sim.work(30_000)

    chain = [MAIN, (FILE, 2, "__getitem__"), (FILE, 9, "graph")]
    samples = [seen(chain, 30, "input"), seen([MODEL], 10)]
    account = Account(samples=samples, settings=[Switch(subject, MODEL, "")])
    loader = {"made_at": MAIN, "batch_size": 64, "workers": 0, "persistent": False}
    report = play(account, program, code, loaders=[loader])
    assert first(report) == ("input-stall", line, 30)
    assert words in report.findings[0].fix and "train.py:9" in report.findings[0].fix


@pytest.mark.parametrize(
    ("callee", "code", "turns", "line", "words"),
    [
        ("", "r[i, j] = distance", 40_000, 2, "whole arrays"),
        ("", "r[i, j] = distance", 128, 2, "Do this work once"),
        ("", "torch.tensor(rows)", 0, 2, "np.stack"),
        ("torchvision.__call__", "", 0, 7, "Crop or shrink"),
        ("h5py.__getitem__", "", 0, 8, "a chunk of its own"),
    ],
)
def test_a_loaders_fix_follows_from_what_its_line_does(play, callee, code, turns, line, words):
    def program(sim, _step):
        with sim.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            sim.work(30_000)

    samples = [Sample([CALL], "python", callee, "", 30 * MS, "input"), seen([MODEL], 10)]
    settings = [Switch(s, (FILE, n, "main"), "") for n, s in ((7, "augmenting"), (8, "chunks"))]
    account = Account(2, [], [InnerLoop(MAIN, 2, None, turns, [])], samples, settings=settings)
    loader = {"made_at": MODEL, "batch_size": 64, "workers": 0, "persistent": False}
    report = play(account, program, code, loaders=[loader])
    assert first(report) == ("input-stall", line, 30) and words in report.findings[0].fix


@pytest.mark.parametrize(("early_ms", "is_told"), [(30, True), (65, False), (80, False)])
def test_growing_steps_have_a_line_only_if_its_share_rises(play, early_ms, is_told):
    samples = [seen([CALL], early_ms + 240, early_ms=early_ms)]
    samples.append(seen([MODEL], 100 - early_ms + 60, early_ms=100 - early_ms))
    series = [[n, 1, (39 + 4 * n) * MS] for n in range(30)]
    report = play(
        Account(samples=samples), code="h = torch.cat([h, x])", pace_ms=123, series=series
    )
    assert ("growing-work" in rules_of(report)) is is_told
    if is_told:
        assert first(report) == ("growing-work", 2, 123 - 43) and "list" in report.findings[0].fix


@pytest.mark.parametrize("jump", [7, 15, 22])
def test_a_second_stage_with_longer_steps_is_no_growing_work(play, jump):
    samples = [seen([CALL], 270, early_ms=30), seen([MODEL], 130, early_ms=70)]
    series = [[n, 1, (40 if n < jump else 120) * MS] for n in range(30)]
    report = play(Account(samples=samples), pace_ms=120, series=series)
    assert "growing-work" not in rules_of(report)


@pytest.mark.parametrize(
    ("name", "code", "callbacks", "expected"),
    [
        ("torch.jacobian", "jacobian(f, x)", 1, [30 * MS]),
        ("torch.jacobian", "jacobian(f, x, vectorize=True)", 1, []),
        ("torchdiffeq.odeint", "odeint(f, y, t)", 400, [None]),
        ("torchdiffeq.odeint", "odeint(f, y, t)", 40, []),
    ],
)
def test_a_call_that_repeats_the_users_work(play, name, code, callbacks, expected):
    visits = [Visit(CALL, None, 2, [Call(name, 2, "f")]), Visit(INNER, 0, 2 * callbacks)]
    samples = [seen([CALL], 20), seen([CALL, INNER], 10), seen([MODEL], 10)]
    report = play(Account(2, visits, samples=samples), code=code)
    assert [f.saving_ns for f in report.findings if f.rule == "costly-call"] == expected


@pytest.mark.parametrize(
    ("rtol", "fixed", "calls", "saving_ms"),
    [
        (1e-9, False, 140, 24),  # 30 ms * 0.9 * (1 - 14 / 140)
        (1e-9, False, 42, 18),
        (1e-4, False, 140, None),
        (1e-9, True, 140, None),
    ],
)
def test_a_tight_tolerance_has_a_saving(play, rtol, fixed, calls, saving_ms):
    """At a 100,000th of the tolerance, a solver of fifth order takes ten times the steps."""
    call = Call("torchdiffeq.odeint", 2, "odeint", rtol=rtol, has_fixed_steps=fixed)
    visits = [Visit(CALL, None, 2, [call]), Visit(INNER, 0, 2 * calls), Visit(MODEL, None, 2)]
    samples = [seen([CALL], 20), seen([CALL, INNER], 10), seen([MODEL], 10)]
    samples.append(seen([MAIN], 10))  # Between the steps.
    assert first(play(Account(2, visits, samples=samples))) == ("costly-call", 2, saving_ms)


@pytest.mark.parametrize(("pace_ms", "is_told"), [(10, False), (40, True)])
def test_a_lone_collection_counts_only_if_the_pace_has_room_for_it(play, pace_ms, is_told):
    def program(sim, step):
        if step == 2:
            with sim.frame("Python GC"):
                sim.work(120_000)

    assert ("gc-pause" in rules_of(play(Account(), program, pace_ms=pace_ms))) is is_told


@pytest.mark.parametrize(("pace_ms", "saving_ms"), [(20, 15), (48, 36), (200, 30)])
def test_a_saving_keeps_its_share_unless_the_job_does_far_more(play, pace_ms, saving_ms):
    def program(sim, _step):
        with sim.annotation("load_batch"):
            sim.work(30_000)

    (finding,) = play(Account(), program, pace_ms=pace_ms).findings
    assert finding.saving_ns == pytest.approx(saving_ms * MS, rel=0.01)


@pytest.mark.parametrize(("again", "expected"), [(2, [20]), (1, [10]), (0, [])])
def test_checkpointing_costs_the_part_of_the_forward_pass_that_it_repeats(play, again, expected):
    def program(sim, _step):
        for _ in range(2):
            sim.cpu_op("aten::linear", 5000)
        with sim.span("cpu_op", "autograd::engine::evaluate_function: AddmmBackward0"):
            sim.cpu_op("aten::mm", 20_000 - 5000 * again)
            for _ in range(again):
                sim.cpu_op("aten::linear", 5000)

    report = play(Account(settings=[Switch("recomputing", CALL, "a")]), program)
    found = [round(f.saving_ns / MS) for f in report.findings if f.rule == "repeated-work"]
    assert found == expected


@pytest.mark.parametrize(
    ("function", "calls", "expected"),
    [
        ("score", ["torch.DataLoader.__iter__", "torch.Module.eval"], [("slow-python", 2, 30)]),
        ("evaluate", ["torch.no_grad.__enter__"], [("slow-python", 2, 30)]),
        ("evaluate", [], []),  # Its result may be differentiated.
        ("teacher", ["torch.no_grad.__enter__"], []),
        ("full_loss", ["torch.DataLoader.__iter__"], []),
        ("validate", ["torch.Module.eval", "torch.Tensor.backward"], []),
    ],
)
def test_a_validation_in_every_step_is_told_at_its_call(play, function, calls, expected):
    inner = FILE, 9, function
    visits = [Visit(CALL, None, 2), Visit(inner, 0, 2, [Call(name, 2) for name in calls])]
    visits.append(Visit(MODEL, None, 2, [Call("torch.Tensor.backward", 2)]))
    account = Account(2, visits, samples=[seen([CALL, inner], 30), seen([MODEL], 10)])
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000))
    told = [f for f in report.findings if "validated" in f.title]
    assert [(f.rule, f.source.line, round(f.saving_ns / MS)) for f in told] == expected


@pytest.mark.parametrize(("early_ms", "expected"), [(60, [(2, 120)]), (0, []), (120, [])])
def test_compiling_that_the_profiled_steps_miss_is_told_if_it_recurs(play, early_ms, expected):
    compiling = Sample([CALL], "compile", "", "", 120 * MS, early_ns=early_ms * MS)
    report = play(Account(samples=[compiling, seen([MODEL], 40)]), pace_ms=160)
    told = [f for f in report.findings if f.rule == "recompile"]
    assert [(f.source.line, round(f.saving_ns / MS)) for f in told] == expected


def test_a_trainers_validation_in_every_step_is_told_where_it_is_set(play):
    samples = [seen([MAIN, INNER], 30, "validation"), seen([MAIN, MODEL], 10)]
    settings = [Switch("validation", CALL, "val_check_interval")]
    report = play(Account(samples=samples, settings=settings, driver=MAIN))
    assert first(report) == ("slow-python", 2, 30) and "val_check" in report.findings[0].fix


def test_a_chore_is_not_told_at_the_call_of_the_whole_step(play):
    backward = Visit((FILE, 10, "show"), 0, 2, [Call("torch.Tensor.backward", 2)])
    visits = [Visit(CALL, None, 2), Visit(INNER, 0, 2), backward]
    samples = [seen([CALL, INNER], 36, "metric"), seen([CALL, backward.line], 4)]
    assert first(play(Account(2, visits, samples=samples))) == ("slow-python", 9, 36)


@pytest.mark.parametrize(
    ("chore", "expected"),
    [("input", {"input-stall": 30}), ("", {"gc-pause": 20, "input-stall": 10})],
)
def test_collections_inside_the_loader_are_the_loaders(play, chore, expected):
    def program(sim, _step):
        with sim.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            sim.work(10_000)
        with sim.frame("Python GC"):
            sim.work(20_000)

    samples = [seen([CALL], 10, "input"), seen([CALL], 20, chore), seen([MODEL], 10)]
    findings = play(Account(samples=samples), program).findings
    assert {f.rule: round(f.saving_ns / MS) for f in findings} == expected


@pytest.mark.parametrize(("after_ms", "is_told"), [(9000, True), (7000, False)])
def test_far_longer_work_after_the_loop_is_pointed_out(play, after_ms, is_told):
    stretches = [
        {"part": "steps", "line": MAIN, "ns": 4000 * MS, "recurs": False},
        {"part": "other", "line": INNER, "ns": after_ms * MS, "recurs": False},
    ]
    warnings = play(Account(), stretches=stretches).warnings
    assert any("at train.py:9" in text and "--step" in text for text in warnings) is is_told


@pytest.mark.parametrize(
    ("code", "is_told"), [("l.backward(retain_graph=True)", True), ("f()", False)]
)
def test_a_kept_graph_grows_though_its_share_hardly_rises(play, code, is_told):
    samples = [seen([CALL], 940, early_ms=230), seen([MODEL], 60, early_ms=20)]
    series = [(10 * n, 10, (10 + 6 * n) * MS) for n in range(12)]
    report = play(Account(samples=samples), code=code, series=series)
    assert ("growing-work" in rules_of(report)) is is_told


@pytest.mark.parametrize(("sampled_ms", "saving_ms"), [(150, 150), (30, 30)])
def test_a_far_slower_job_keeps_a_share_that_its_samples_confirm(play, sampled_ms, saving_ms):
    def program(sim, _step):
        with sim.span("cpu_op", f"dltoolkit.line {FILE}(2): main"), sim.annotation("load_batch"):
            sim.work(30_000)

    samples = [seen([CALL], sampled_ms, "input"), seen([MODEL], 200 - sampled_ms)]
    assert first(play(Account(samples=samples), program, pace_ms=200)) == (
        "input-stall",
        2,
        saving_ms,
    )


@pytest.mark.parametrize(("other", "line"), [("lib.call", 2), ("torch.Module._call_impl", 9)])
def test_a_helpers_python_is_told_at_its_call_unless_it_runs_the_model(play, other, line):
    def program(sim, _step):
        with sim.span("cpu_op", f"dltoolkit.line {FILE}(9): show"):
            sim.work(30_000)

    visits = [Visit(CALL, None, 2, [Call("show", 2)]), Visit(INNER, 0, 2, [Call(other, 2)])]
    account = Account(2, visits, samples=[seen([CALL, INNER], 30), seen([MODEL], 10)])
    assert first(play(account, program)) == ("slow-python", line, 30)


def test_validation_now_and_then_is_told_where_its_interval_is_set(play):
    every = Switch(f"interval {FILE}:2", MAIN, "preview_every")
    account = Account(samples=[seen([CALL, INNER], 40), seen([MODEL], 40)], settings=[every])
    stretches = [
        {"part": part, "line": INNER, "ns": 4000 * MS, "recurs": part != "steps"}
        for part in ("steps", "validation")
    ]
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), stretches=stretches)
    assert first(report) == ("between-steps", 1, 36) and "preview_every" in report.findings[0].fix


@pytest.mark.parametrize(("code", "is_told"), [("gp(grid)", True), ("map(gp, x.split(9))", False)])
def test_a_gaussian_process_is_told_to_predict_in_chunks(play, code, is_told):
    visits = [Visit(CALL, None, 2, [Call("gpytorch.ExactGP.__call__", 2, "gp")])]
    report = play(Account(2, visits, samples=[seen([CALL], 30), seen([MODEL], 10)]), code=code)
    assert ("costly-call" in rules_of(report)) is is_told


def test_a_compressed_checkpoint_is_told_at_its_call(play):
    stretches = [
        {"part": part, "line": CALL, "ns": 4000 * MS, "recurs": part != "steps"}
        for part in ("steps", "checkpoint")
    ]
    report = play(Account(), code="np.savez_compressed(path, w)", stretches=stretches)
    assert first(report) == ("between-steps", 2, 36) and "np.savez here" in report.findings[0].fix


def test_a_gaussian_process_that_is_built_in_every_step_is_told_where_the_loop_asks_for_it(play):
    visits = [
        Visit(MAIN, None, 2),
        Visit((FILE, 7, "build"), 0, 2, [Call("gpytorch.ExactGP.__init__", 2)]),
        Visit((FILE, 8, "score"), 0, 2, [Call("gpytorch.ExactGP.__call__", 2)]),
    ]
    predicting = Sample([MAIN], "python", "gpytorch.__call__", "", 40 * MS)
    report = play(Account(2, visits, samples=[predicting]))
    assert [f.source.line for f in report.findings if f.rule == "repeated-work"] == [MAIN[1]]


@pytest.mark.parametrize(
    ("result", "own_ms", "expected"),
    [
        (Result(CALL, 2, 2, 1, True), 30, [(2, 30)]),
        (Result(CALL, 2, 6, 2, False), 30, [(2, 20)]),
        (Result(INNER, INNER[1], 2, 1, True, is_function=True), 30, [(2, 30)]),
        (Result(CALL, 2, 4, 3, False), 30, []),  # Which of its two calls repeats is not known.
        (Result(CALL, 2, 2, 2, False), 30, []),
        (Result(CALL, 2, 2, 1, True), 4, []),
        (Result(CALL, 2, 2, 1, True), 39, []),  # A benchmark.
    ],
)
def test_a_statement_that_repeats_its_result_saves_its_sampled_time(play, result, own_ms, expected):
    samples = [seen([CALL, INNER], own_ms), seen([MODEL], 40 - own_ms)]
    report = play(Account(2, [Visit(CALL, None, 2)], samples=samples, results=[result]))
    found = [f for f in report.findings if f.rule == "repeated-work"]
    assert [(f.source.line, f.saving_ns / MS) for f in found] == expected


@pytest.mark.parametrize(
    ("value", "is_told"), [("'gzip'", True), ("None", False), (" None", False)]
)
def test_compression_that_is_switched_off_is_not_blamed(play, value, is_told):
    stretches = [
        {"part": part, "line": CALL, "ns": 4000 * MS, "recurs": part != "steps"}
        for part in ("steps", "checkpoint")
    ]
    report = play(Account(), code=f"save(w, compression={value})", stretches=stretches)
    assert ("Compressing" in report.findings[0].fix) is is_told


@pytest.mark.parametrize(("copying_ms", "words"), [(30, "deep copy"), (10, "a tenth as often")])
def test_a_checkpoint_that_is_mostly_a_deep_copy_is_told_so(play, copying_ms, words):
    copying = Sample([CALL], "python", "copy.deepcopy", "copy.deepcopy", copying_ms * MS)
    samples = [copying, seen([INNER], 40 - copying_ms, "checkpoint"), seen([MODEL], 40)]
    stretches = [
        {"part": part, "line": CALL, "ns": 4000 * MS, "recurs": part != "steps"}
        for part in ("steps", "checkpoint")
    ]
    account = Account(samples=samples)
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), stretches=stretches)
    assert first(report)[:2] == ("between-steps", 2) and words in report.findings[0].fix


@pytest.mark.parametrize(("callee", "line"), [("h5py.__getitem__", 1), ("h5py.create_dataset", 2)])
def test_slow_reads_outside_a_loader_are_told_where_the_chunks_are_set(play, callee, line):
    def reading(sim, _step):
        with sim.span("python_function", f"dltoolkit.line {FILE}(2): main"):
            sim.work(30_000)

    samples = [Sample([CALL], "io", callee, callee, 30 * MS), seen([MODEL], 10)]
    report = play(Account(samples=samples, settings=[Switch("chunks", MAIN, "chunks")]), reading)
    assert first(report) == ("slow-python", line, 30)


def test_the_python_of_a_function_that_lost_its_marks_goes_to_its_sampled_loop(play):
    def unmarked(sim, _step):
        with sim.span("python_function", f"dltoolkit.function {FILE}(2): main"):
            sim.work(30_000)

    visits = [Visit(CALL, None, 2), Visit(INNER, 0, 9000)]
    loop = InnerLoop(INNER, 9, 0, 9000, [])
    samples = [Sample([CALL, INNER], "python", "", "", 30 * MS), seen([MODEL], 10)]
    report = play(Account(2, visits, [loop], samples), unmarked)
    assert first(report) == ("slow-python", 9, 27)


@pytest.mark.parametrize(("points", "expected"), [(850, [(2, 26)]), (2000, []), (40, [])])
def test_iterations_that_cost_more_than_a_factorization(play, points, expected):
    """At 1 TFLOP/s it takes 4 ms for 850 points, and 52 for 2,000. 40 are a factor of a grid."""
    sizes = {"Input Dims": [[points, points], [points, 11]], "Input type": ["float", "float"]}

    def iterating(sim, _step):
        with (
            sim.span("cpu_op", f"dltoolkit.line {FILE}(2): main"),
            sim.span("cpu_op", "InvQuadLogdet"),
        ):
            for _ in range(30):
                with sim.span("cpu_op", "aten::mm", sizes):
                    sim.work(1000)

    visits = [Visit(CALL, None, 2, [Call("gpytorch.Module.__call__", 2)])]
    account = Account(2, visits, samples=[seen([CALL], 30), seen([MODEL], 10)])
    cpu = {"model": "cpu", "units": 1, "memory_gb_s": 40.0, "fp32_tflops": 1.0}
    told = [f for f in play(account, iterating, cpu=cpu).findings if f.rule == "costly-call"]
    assert [(f.source.line, round(f.saving_ns / MS)) for f in told] == expected


@pytest.mark.parametrize(
    ("operator", "call", "saving_ms"),
    [("Solve", "f", 19.5), ("aten::mm", "f", None), ("Solve", "torch.Tensor.backward", None)],
)
def test_a_solve_for_each_variance_can_be_kept_if_nothing_trains(play, operator, call, saving_ms):
    def predicting(sim, _step):
        with sim.span("cpu_op", f"dltoolkit.line {FILE}(2): main"):
            sim.cpu_op(operator, 30_000)

    samples = [calling([CALL], "gpytorch.exact_predictive_covar", 30), seen([MODEL], 10)]
    report = play(Account(2, [Visit(CALL, None, 2, [Call(call, 2)])], samples=samples), predicting)
    told = (f.saving_ns / MS for f in report.findings if "fast_pred_var" in f.fix)
    assert next(told, None) == saving_ms


def test_a_write_between_steps_that_the_profiled_ones_hold_too_is_told_once(play):
    def writing(sim, _step):
        with sim.span("python_function", f"dltoolkit.line {FILE}(2): main"):
            sim.work(60_000)
        sim.cpu_op("aten::mm", 30_000)

    stretches = [
        {"part": part, "line": CALL, "ns": ms * MS, "recurs": part != "steps"}
        for part, ms in (("steps", 4000), ("checkpoint", 6000))
    ]
    samples = [Sample([CALL], "io", "numpy.savetxt", "", 60 * MS), seen([MODEL], 40)]
    account = Account(samples=samples, settings=[Switch(f"interval {FILE}:2", MAIN, "every")])
    report = play(account, writing, stretches=stretches)
    assert rules_of(report) == ["between-steps"]


@pytest.mark.parametrize(
    ("guarded", "runs", "told"), [(2, 2, [1]), (2, 1, []), (3, 2, []), (2, 8, [])]
)
def test_work_with_an_interval_that_runs_in_every_step_is_told_there(play, guarded, runs, told):
    """Line 2 only runs the model, and line 3 updates it, as accumulated gradients do.

    With 8 runs, line 2 is in every second turn of a loop.
    """

    def program(sim, _step):
        with sim.span("cpu_op", f"dltoolkit.line {FILE}(2): main"):
            sim.cpu_op("aten::mm", 15_000)
        with (
            sim.span("cpu_op", f"dltoolkit.line {FILE}(3): main"),
            sim.annotation("Optimizer.step#SGD.step"),
        ):
            sim.cpu_op("aten::mm", 15_000)

    visits = [Visit(CALL, None, runs), Visit(MODEL, None, 2)]
    every = Switch(f"interval {FILE}:{guarded}", MAIN, "every")
    loops = [InnerLoop(MAIN, 2, None, 16, ["x"])] * (runs == 8)
    account = Account(2, visits, loops, [seen([CALL], 20), seen([MODEL], 20)], settings=[every])
    found = [f for f in play(account, program).findings if f.rule == "slow-python"]
    assert [(f.source.line, f.saving_ns) for f in found] == [(n, 18 * MS) for n in told]


@pytest.mark.parametrize(("more", "is_told"), [(1, True), (0, False)])
def test_a_short_jobs_kept_graph_shows_in_its_backward_operators(play, more, is_told):
    def program(sim, step):
        for _ in range(2 + more * step):
            sim.cpu_op("autograd::engine::evaluate_function: MmBackward0", 5000)

    visits = [Visit(CALL, None, 2, [Call("torch.Tensor.backward", 2)])]
    samples = [seen([CALL], 960, early_ms=240), seen([MODEL], 40, early_ms=10)]
    series = [(8 + n, 1, (30 + 4 * n) * MS) for n in range(7)]
    code = "loss.backward(retain_graph=True)"
    report = play(Account(2, visits, samples=samples), program, code, series=series)
    savings = [f.saving_ns for f in report.findings if f.rule == "growing-work"]
    assert savings == [pytest.approx(20 * MS, rel=0.01)] * is_told  # The first step took 20 ms.


@pytest.mark.parametrize(("operator", "words"), [("select", "BatchSampler"), ("flip", "once")])
def test_a_trainers_loader_that_only_picks_rows_is_told_to_take_batches(play, operator, words):
    def program(sim, _step):
        with sim.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            for _ in range(64):
                sim.cpu_op(f"aten::{operator}", 20)
                sim.work(450)

    account = Account(samples=[seen([MAIN], 30, "input"), seen([MODEL], 10)], driver=MAIN)
    loader = {"made_at": CALL, "batch_size": 64, "workers": 0, "persistent": False}
    report = play(account, program, loaders=[loader])
    assert first(report) == ("input-stall", 2, 30) and words in report.findings[0].fix
    assert ("BatchSampler" in report.findings[0].fix) is (operator == "select")


@pytest.mark.parametrize(
    ("matrix", "expected"), [([400, 400], ("slow-op", 2, 29)), (None, ("costly-line", 2, None))]
)
def test_thin_products_have_a_saving_only_if_one_matrix_serves_all(play, matrix, expected):
    """Their 41 MFLOP take 0.8 ms at half of the limit. Two distinct batches have far less."""
    factors = [[64, 400, 400], [64, 400, 2]] if matrix else [[64, 400, 2], [64, 2, 1]]

    def shaped(*dims):
        return {"Input Dims": list(dims), "Input type": ["float", "float"]}

    def program(sim, _step):
        for _ in range(1 if matrix else 100):
            with (
                sim.span("cpu_op", f"dltoolkit.line {FILE}(2): main"),
                sim.span("cpu_op", "aten::matmul", shaped(matrix or factors[0], factors[1])),
                sim.span("cpu_op", "aten::bmm", shaped(*factors)),
            ):
                sim.work(30_000 if matrix else 300)

    cpu = {"model": "cpu", "units": 1, "memory_gb_s": 40.0, "fp32_tflops": 0.1}
    assert first(play(Account(), program, cpu=cpu)) == expected


def test_a_finding_without_a_saving_is_not_denied_by_the_verdict(play):
    def program(sim, _step):
        with sim.span("cpu_op", f"dltoolkit.line {FILE}(2): main"):
            for _ in range(3000):
                sim.cpu_op("aten::add", 5)
                sim.work(5)

    report = play(Account(2), program)
    assert first(report) == ("launch-bound", 2, None)
    assert report.verdict.endswith("does not show what a fix would gain.")


@pytest.mark.parametrize(("channels", "side", "told"), [(1, 500, [26]), (8, 500, []), (1, 20, [])])
def test_a_convolution_of_one_channel_is_better_as_slices(play, channels, side, told):
    """Ten calls on 250,000 elements take 0.42 ms each as slices. Small ones are quicker as is."""
    dims = [[1, channels, side, side], [channels, channels, 3, 3], *[[]] * 7]
    given = ["", "", "", "[1, 1]", "[1, 1]", "[1, 1]", "False", "[0, 0]", "1"]
    shaped = {"Input Dims": dims, "Input type": ["float"] * 2 + [""] * 7, "Concrete Inputs": given}

    def program(sim, _step):
        for _ in range(10 * 500 // side):
            with (
                sim.span("cpu_op", f"dltoolkit.line {FILE}(2): main"),
                sim.span("cpu_op", "aten::convolution", shaped),
            ):
                sim.work(3000 if side == 500 else 40)

    cpu = {"model": "cpu", "units": 1, "memory_gb_s": 40.0, "fp32_tflops": 0.1}
    findings = play(Account(), program, cpu=cpu).findings
    assert [round(f.saving_ns / MS) for f in findings if "slices" in f.fix] == told


@pytest.mark.parametrize(("part", "guarded", "line"), [("validation", 0, 2), ("other", 2, 1)])
def test_work_between_the_steps_is_told_at_its_call_and_not_in_a_helper(play, part, guarded, line):
    """The steps, at line 3, call the same helper more than line 2 does."""
    samples = [seen([CALL, INNER], 30), seen([MODEL, INNER], 40)]
    every = Switch(f"interval {FILE}:{guarded}", MAIN, "every")
    visits = [Visit(MODEL, None, 2), Visit(INNER, 0, 2)]
    stretches = [
        {"part": name, "line": INNER, "ns": ms * MS, "recurs": name != "steps"}
        for name, ms in (("steps", 4000), (part, 3000))
    ]
    account = Account(2, visits, samples=samples, settings=[every])
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), stretches=stretches)
    assert first(report) == ("between-steps", line, 27)


@pytest.mark.parametrize(("code", "words"), [("m.compute()", "reset()"), ("m(x, y)", "Validate")])
def test_a_validation_that_mostly_computes_a_metric_is_told_to_reset_it(play, code, words):
    scoring = Sample([CALL], "python", "torchmetrics.wrapped_func", "", 30 * MS, "metric")
    stretches = [
        {"part": part, "line": CALL, "ns": ms * MS, "recurs": part != "steps"}
        for part, ms in (("steps", 4000), ("validation", 3000))
    ]
    account = Account(samples=[scoring, seen([MODEL], 40)])
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000), code, stretches=stretches)
    assert first(report)[:2] == ("between-steps", 2) and words in report.findings[0].fix


def test_slow_images_are_told_at_the_data_sets_call(play):
    def program(sim, _step):
        with sim.annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            sim.work(30_000)

    chain = [MAIN, (FILE, 2, "__getitem__"), (FILE, 9, "prepare")]
    samples = [Sample(chain, "io", "PIL.resize", "", 30 * MS, "input"), seen([MODEL], 10)]
    loader = {"made_at": MAIN, "batch_size": 64, "workers": 0, "persistent": False}
    report = play(Account(samples=samples), program, "x = prepare(image)", loaders=[loader])
    assert first(report) == ("input-stall", 2, 30) and "resize" in report.findings[0].fix


@pytest.mark.parametrize(("seconds", "is_told"), [(6, True), (2, False)])
def test_a_job_that_mostly_compiles_is_told_to_keep_a_cache(play, seconds, is_told):
    job = {"wall_ns": 10**10, "recording_ns": 0, "has_ended": True, "steps": 100}
    job |= {"series": [], "stretches": [], "compiling_ns": seconds * 10**9}
    found = [f for f in play(Account(), job=job).findings if "cache_dir" in f.fix]
    assert [(f.saving_ns, "60% of the job" in f.detail) for f in found] == [(None, True)] * is_told


@pytest.mark.parametrize(("code", "line"), [("x = step(x)", 1), ("x = other(x)", None)])
def test_a_job_that_mostly_compiles_is_told_of_a_function_that_is_made_anew(play, code, line):
    job = {"wall_ns": 10**10, "recording_ns": 0, "has_ended": True, "steps": 100, "series": []}
    job |= {"stretches": [], "compiling_ns": 6 * 10**9, "compiled_at": [[CALL, 7 * 10**9]]}
    account = Account(settings=[Switch(f"jit often {FILE}:1", MAIN, "step")])
    (found,) = (f for f in play(account, code=code, job=job).findings if f.rule == "warm-up")
    assert (found.source and found.source.line, "70%" in found.detail) == (line, bool(line))


@pytest.mark.parametrize("has_dropout", [True, False])
def test_attention_on_a_cpu_gains_only_without_dropout(play, has_dropout):
    def program(sim, _step):
        for name in ("bmm", "_softmax", "bernoulli_" if has_dropout else "mul", "bmm"):
            sim.cpu_op(f"aten::{name}", 7500)

    (found,) = (f for f in play(Account(), program).findings if f.rule == "unfused-attention")
    assert ("no dropout" in found.fix) == has_dropout


@pytest.mark.parametrize(("chore", "first_ms"), [("plot", 18), ("checkpoint", 8)])
def test_the_lines_of_one_chore_are_one_finding(play, chore, first_ms):
    """A checkpoint is told where it begins, though it is awaited for longer."""
    saving = (FILE, 4, "main")
    visits = [Visit(CALL, None, 2), Visit(saving, None, 2), Visit(MODEL, None, 2)]
    samples = [
        seen([CALL], first_ms, chore),
        seen([saving], 30 - first_ms, chore),
        seen([MODEL], 10),
    ]
    report = play(Account(2, visits, samples=samples))
    assert first(report) == ("slow-python", 2, 30) and rules_of(report) == ["slow-python"]
    assert report.findings[0].fix.endswith("Move train.py:4 with it.")


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (["deepxde's network"], "DDE_BACKEND=jax"),
        (["deepxde's network", "not in deepxde's jax"], "lacks NeumannBC"),
        ([], "lacks most networks"),
    ],
)
def test_deepxde_is_sent_to_its_jax_backend_if_that_has_all_it_uses(play, words, fix):
    def program(sim, _step):
        for _ in range(3000):
            sim.cpu_op("aten::mul", 10)

    visits = [Visit(CALL, None, 0), Visit(INNER, 0, 2, [Call("deepxde.hessian", 2)])]
    settings = [Switch(word, MAIN, "NeumannBC") for word in words]
    found = play(Account(2, visits, settings=settings, driver=CALL), program).findings[0]
    assert found.rule == "launch-bound" and fix in found.fix
    assert bool(found.saving_ns) == ("BACKEND" in fix)


@pytest.mark.parametrize(
    ("pace_ms", "activity", "code", "expected"),
    [
        (100, "waiting", "", 54),  # Nine tenths of what the profiled steps lack.
        (40, "waiting", "", None),
        (40, "compile", "h = jnp.append(h, u)", 28),
        (40, "compile", "first_validation()", None),
    ],
)
def test_rare_work_counts_if_it_is_no_wait_for_earlier_steps(
    play, pace_ms, activity, code, expected
):
    rare = Sample([CALL], activity, "", "", 70 * MS)
    account = Account(2, [Visit(MODEL, None, 2)], samples=[rare, seen([MODEL], 30)])
    report = play(account, pace_ms=pace_ms, code=code)
    found = [round(f.saving_ns / MS) for f in report.findings if f.rule == "between-steps"]
    assert found == ([expected] if expected else [])
    assert not any("pace changed" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("code", "subject", "words"),
    [
        ("h = torch.cat([h, u])", "", "join them once"),
        ("h = torch.cat([g, u])", "", "a tenth as often"),
        ("total += net(x)", f"items {FILE}:2", "The loop at train.py:1 takes its items one by one"),
    ],
)
def test_work_between_the_steps_is_made_cheaper_where_the_source_shows_how(
    play, code, subject, words
):
    account = Account(samples=[seen([CALL], 30)], settings=[Switch(subject, MAIN, "")])
    stretch = {"part": "other", "line": CALL, "ns": 6 * 10**9, "recurs": True}
    found = play(account, code=code, stretches=[stretch]).findings[0]
    assert found.rule == "between-steps" and words in found.fix


@pytest.mark.parametrize(("forward_ms", "saving_ms"), [(4, 28), (12, None)])
def test_the_adjoints_second_solve_is_in_the_backward_pass(play, forward_ms, saving_ms):
    solve, backward = Call("torchdiffeq.odeint_adjoint", 2), Call("torch.Tensor.backward", 2)
    visits = [Visit(CALL, None, 2, [solve]), Visit(MODEL, None, 2, [backward])]
    samples = [seen([CALL], forward_ms), seen([MODEL], 40 - forward_ms)]
    assert first(play(Account(2, visits, samples=samples))) == ("costly-call", 2, saving_ms)


@pytest.mark.parametrize(("threads", "saving_ms"), [(8, 20), (3, None)])
def test_four_threads_for_each_core_are_taken_to_double_the_operators(play, threads, saving_ms):
    facts = Account(settings=[Switch("threads", CALL, "")], threads=Threads(threads, 2, "node"))
    report = play(facts, lambda sim, _step: sim.cpu_op("aten::mm", 30_000))
    found = [f for f in report.findings if f.rule == "thread-count"]
    assert [(f.source.line, round(f.saving_ns / MS)) for f in found] == [(2, 20)] * bool(saving_ms)


@pytest.mark.parametrize(("job", "cores", "told"), [("7", 8, 1), ("7", 2, 0), (None, 8, 0)])
def test_idle_cores_are_told_only_if_slurm_gave_them_to_the_job(play, job, cores, told):
    facts = Account(cores=cores, threads=Threads(1, 128, "node"))
    report = play(facts, lambda sim, _step: sim.cpu_op("aten::mm", 30_000), slurm_job_id=job)
    fixes = [f.fix[:21] for f in report.findings if f.rule == "thread-count" and not f.saving_ns]
    assert fixes == ["Set OMP_NUM_THREADS=8"] * told


def test_a_metric_that_mostly_checks_its_inputs_is_told_not_to(play):
    checking = Sample([CALL], "python", "lib.call", "lib._x_tensor_validation", 24 * MS, "metric")
    samples = [checking, seen([CALL], 6, "metric"), seen([MODEL], 10)]
    report = play(Account(2, [Visit(CALL, None, 2)], samples=samples))
    assert first(report) == ("slow-python", 2, 24) and "validate_args" in report.findings[0].fix


@pytest.mark.parametrize(
    ("code", "is_told"),
    [
        ("g[i] = (loss(p + e) - loss(p - e)) / (2 * eps)", True),
        ("g[i] = (loss(p + e).item() - loss(p).item()) / self.h", True),
        ("g[i] = (u[i + 1] - u[i - 1]) / (2 * h)", False),
        ("g[i] = (mean(f(p + e) > 0) - mean(f(p) > 0)) / eps", False),
        ("g[i] = (loss(p) - target(p)) / eps", False),
        ("g[i] = (energy(new) - energy(old)) / temperature", False),
    ],
)
def test_finite_differences_cost_a_turn_for_each_parameter(play, code, is_told):
    """Thirty turns take 30 ms, of which a gradient would leave three."""
    visits, samples = [Visit(CALL, None, 60)], [seen([CALL], 30), seen([MODEL], 10)]
    account = Account(2, visits, [InnerLoop(MAIN, 2, None, 60, [])], samples)
    found = [f for f in play(account, code=code).findings if f.rule == "costly-call"]
    assert [(f.source.line, f.saving_ns) for f in found] == [(2, 27 * MS)] * is_told


def test_a_run_whose_cause_has_no_saving_is_not_said_to_be_without_waste(play):
    solver = Call("scipy.solve_ivp", 2, "solve_ivp")
    visits = [Visit(CALL, None, 2, [solver]), Visit(INNER, 0, 400)]
    account = Account(2, visits, samples=[seen([CALL], 40)])
    report = play(account, lambda sim, _: sim.cpu_op("aten::mm", 30_000))
    assert rules_of(report) == ["costly-call"] and "findings name the cost" in report.verdict


@pytest.mark.parametrize(("function", "line"), [("advance", 9), ("validate", 2)])
def test_compiling_now_and_then_is_told_where_its_function_is_jitted_again(play, function, line):
    compiling = Sample([CALL], "compile", "", "", 120 * MS, early_ns=60 * MS)
    again = [Switch(f"jit again {function}", INNER, function)]
    account = Account(samples=[compiling, seen([MODEL], 40)], settings=again)
    assert first(play(account, code="x = advance(x)", pace_ms=160)) == ("recompile", line, 120)


@pytest.mark.parametrize(("other", "threads"), [("node", ["=2 "]), ("another", [])])
def test_ranks_that_share_their_cores_divide_them(play, monkeypatch, other, threads):
    ranks = [Account(threads=Threads(4, 4, where)) for where in ("node", other)]
    monkeypatch.setattr(thread_count, "of_all_ranks", lambda _: ranks)
    report = play(ranks[0], lambda sim, _step: sim.cpu_op("aten::mm", 30_000))
    assert [f.fix[19:22] for f in report.findings if f.rule == "thread-count"] == threads


@pytest.mark.parametrize(
    ("callee", "chore", "is_told"),
    [("concurrent.result", "", True), ("queue.get", "", True), ("joblib.load", "load", False)],
)
def test_a_wait_for_the_programs_own_workers_is_not_taken_for_python(play, callee, chore, is_told):
    samples = [calling([CALL], callee, 30, chore), seen([MODEL], 10)]
    report = play(Account(2, [Visit(CALL, None, 2), Visit(MODEL, None, 2)], samples=samples))
    # A wait overlaps no more than the other 10 ms of the step.
    assert first(report) == ("slow-python", 2, 10 if is_told else 30)
    assert ("another thread or process" in report.findings[0].title) == is_told


def test_a_pool_that_each_step_starts_saves_its_start_and_not_its_work(play):
    using = (FILE, 4, "main")
    starts = [Call("multiprocessing.BaseContext.Pool", 2)]
    visits = [Visit(CALL, None, 2, starts), Visit(using, None, 2), Visit(MODEL, None, 2)]
    samples = [
        calling([CALL], "multiprocessing.Pool", 25, "building"),
        calling([using], "multiprocessing.map", 5),
        seen([MODEL], 10),
    ]
    report = play(Account(2, visits, samples=samples))
    assert first(report) == ("slow-python", 2, 25) and rules_of(report) == ["slow-python"]
    assert report.findings[0].fix.startswith("Start the pool once")


@pytest.mark.parametrize(("pause_us", "is_told"), [(200_000, True), (20_000, False)])
def test_a_profiled_step_that_lost_its_core_is_pointed_out(play, pause_us, is_told):
    report = play(Account(), lambda sim, step: sim.work(pause_us * (step == 2)), pace_ms=10)
    assert any("Other programs" in each for each in report.warnings) == is_told


def test_a_loaders_queue_that_runs_dry_is_no_growing_work(play):
    series = [(10 * n, 10, (20 + 4 * n) * MS) for n in range(12)]
    waiting = Sample([CALL], "waiting", "", "", 3000 * MS, "input", 100 * MS)
    account = Account(2, samples=[waiting, seen([MODEL], 1000, early_ms=900)])
    assert "growing-work" not in rules_of(play(account, series=series))
    account.samples[0] = msgspec.structs.replace(waiting, activity="python")
    assert "growing-work" in rules_of(play(account, series=series))
