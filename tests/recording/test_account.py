"""What the recorder learns of a step's lines: counts, which do not depend on any speed."""

import ast
import gc
import runpy
import signal
import sys
import textwrap
from pathlib import Path

import forked
import pytest

from dltoolkit.recording import sources
from dltoolkit.recording.account import intervals, itemwise, spelling
from dltoolkit.recording.account.accountant import Accountant
from dltoolkit.recording.account.tree import CallTree
from dltoolkit.recording.lines import LineTracer
from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.stacks import variables_of
from dltoolkit.recording.watchdog import Watchdog

SCRIPT = """\
import fractions
def compiled(*args, **kwargs):
    return 0
def step(number):
    x = fractions.Fraction(1)
    for _ in range(30):
        x = compiled(x, 1.0, rate=number)
    return [compiled(y, number) for y in range(12)]
"""


def tree_of_two_steps(file):
    step, user_files = runpy.run_path(str(file))["step"], UserFiles()
    user_files[__file__] = False
    tracer = LineTracer(user_files)
    tracer.tree = tree = CallTree(user_files, lambda: None)
    tracer.start()
    for number in range(2):
        step(number)
        tree.steps += 1
    tracer.stop()
    return tree


def test_turns_calls_and_changing_arguments_are_counted(tmp_path):
    (file := tmp_path / "train.py").write_text(SCRIPT)
    tree = tree_of_two_steps(file)
    loops = {loop.line[1]: (loop.turns, loop.carries) for loop in tree.loops()}
    assert loops == {6: (60, ["x"]), 8: (24, [])}
    calls = {
        (visit.line[1], call.spelling): (call.count, call.changing)
        for visit in tree.visits()
        for call in visit.calls
        if call.spelling and visit.line[0] == str(file)
    }
    assert calls == {
        (5, "fractions.Fraction"): (2, []),
        (7, "compiled"): (60, [("rate=number", "value")]),
        (8, "compiled"): (24, [("number", "value")]),
    }


@pytest.mark.parametrize(
    ("body", "carries"),
    [
        ("h = cell(x[i], h)", ["h"]),
        ("h = f(x[i]); out[i] = g(h)", []),
        ("u[i] = u[i - 1] + 1", ["u"]),
        ("u[i] = u[i] + x[i]", []),
        ("total += f(x[i])", []),
        ("total = total + f(x[i])", []),
        ("u = u + dt * f(u)", ["u"]),
        ("u += dt * f(u)", ["u"]),
        ("out.append(f(x[i]))", []),
        ("out.append(f(out[-1]))", ["out"]),
        ("self.state = f(self.state)", ["self.state"]),
    ],
)
def test_what_a_loop_carries(body, carries):
    assert spelling.carried(ast.parse(f"for i in range(9): {body}").body[0]) == carries


def test_arguments_that_jit_would_refuse_or_spoil_are_noted(tmp_path):
    pytest.importorskip("jax")
    (file := tmp_path / "train.py").write_text(
        "import jax.numpy as jnp\n"
        "def compiled(*args, **kwargs): ...\n"
        "def advance(u, rate, nothing, options, date, seconds, pressure): ...\n"
        "def step(n):\n"
        "    advance([jnp.ones(2)], 1e-6, None, {'scheme': 'up'}, 2460000.5 + n, 1 << 31, 1e5)\n"
        "    compiled(1e9, 0.5 * n, 2460000.5 + n)\n"
    )
    tree = tree_of_two_steps(file)
    found = {call.spelling: call.obstacles for visit in tree.visits() for call in visit.calls}
    assert dict(found["advance"]) == {"options": "object", "date": "number", "seconds": "number"}
    assert found["compiled"] == [("2460000.5 + n", "number")]


def test_a_switch_that_is_set_to_false_is_not_where_it_is_on(tmp_path):
    (file := tmp_path / "train.py").write_text(
        "set_debug(False)\nparser.add_argument('debug')\nTrainer(debug=False)\n"
        "def main():\n    Trainer(\n        debug=options.on)\n"
    )
    assert list(spelling.mentions(str(file), ("debug", "set_debug"), False)) == [
        (6, "main", "debug")
    ]


@pytest.mark.parametrize(
    ("code", "below", "activity", "callee"),
    [
        ("y = n.sort(x)", [], "numpy", ""),
        ("sleep(1)", [], "sleep", ""),
        ("y = a @ b", [], "python", ""),
        ("f(x)", ["optax/a.py:update", "jax/_src/lax/lax.py:mul"], "eager", "optax.update"),
        ("f(x)", ["jax/_src/api.py:block_until_ready"], "waiting", "jax.block_until_ready"),
        ("f(x)", ["torch/serialization.py:save"], "io", "torch.save"),
    ],
)
def test_a_sample_says_what_the_line_was_doing(tmp_path, code, below, activity, callee):
    (file := tmp_path / "train.py").write_text(
        f"import numpy as n\nfrom time import sleep\n{code}\n"
    )
    own = (str(file), 3, "<module>")
    frames = [(f"/site-packages/{each.split(':')[0]}", 1, each.split(":")[1]) for each in below]
    accountant = Accountant(UserFiles())
    accountant.sample((own, *frames), 7)
    accountant.end_step()
    accountant.sample((own,), 100)  # No step ends after it.
    (sample,) = accountant.close({}).samples
    assert (sample.lines, sample.activity, sample.callee, sample.ns) == ([own], activity, callee, 7)


@pytest.mark.parametrize(
    ("below", "chore"),
    [
        (["matplotlib/figure.py:savefig", "PIL/Image.py:save"], "plot"),
        (["lightning/callbacks/model_checkpoint.py:on_train_epoch_end"], "checkpoint"),
        (["orbax/checkpoint/checkpoint_manager.py:wait_until_finished"], "checkpoint"),
        (["transformers/modeling_utils.py:from_pretrained"], "load"),
        (["torchmetrics/metric.py:forward"], "metric"),
        (["tqdm/std.py:__iter__", "tqdm/std.py:update"], "progress"),
        (["tqdm/std.py:__iter__", "other/reader.py:__next__"], ""),
        (["torch/utils/data/dataloader.py:__next__", "numpy/lib/npyio.py:load"], "input"),
    ],
)
def test_a_sample_says_which_chore_a_library_does(below, chore):
    frames = [(f"/site-packages/{each.split(':')[0]}", 1, each.split(":")[1]) for each in below]
    accountant = Accountant(UserFiles())
    accountant.sample((("/app/train.py", 3, "main"), *frames), 7)
    accountant.end_step()
    assert [sample.chore for sample in accountant.close({}).samples] == [chore]


def test_early_samples_are_told_from_late_ones():
    accountant = Accountant(UserFiles())
    for step in range(100):
        accountant.sample((("/app/train.py", 1 + (step >= 50), "main"),), 10)
        accountant.end_step()
    first, second = accountant.close({}).samples
    assert 250 <= first.early_ns <= first.ns == 500 and second.early_ns == 0


def test_a_setting_is_found_by_its_most_telling_word(tmp_path):
    lines = ["t = Trainer(enable_progress_bar=False)", "c = ModelCheckpoint(", "every_n_epochs=1)"]
    (file := tmp_path / "train.py").write_text("\n".join(lines))
    user_files = UserFiles()
    assert user_files[str(file)]
    found = {each.name: each.set_at[1] for each in Accountant(user_files).close({}).settings}
    assert found == {"trainer": 1, "checkpoint": 3}


def test_what_saves_time_is_found_also_where_it_is_turned_off(tmp_path):
    lines = ["o = optim.AdamW(w)", "model.generate(", "use_cache=False)", "m.allow_tf32 = False"]
    (file := tmp_path / "train.py").write_text("\n".join(lines))
    user_files = UserFiles()
    assert user_files[str(file)]
    found = {each.name: each.set_at[1] for each in Accountant(user_files).close({}).settings}
    assert found == {"AdamW": 1, "cache": 3, "tf32": 4}


def test_only_a_torch_compile_that_ran_is_noted(tmp_path):
    lines = ["re.compile(a)", "torch.compile(f)", "torch.compile(g, dynamic=False)"]
    (file := tmp_path / "train.py").write_text("\n".join(lines))
    user_files = UserFiles()
    assert user_files[str(file)]
    settings = Accountant(user_files).close({}, [(str(file), 1), (str(file), 3)]).settings
    assert {each.name: each.set_at[1] for each in settings} == {"compile static": 3}


def test_a_function_is_jitted_where_the_program_went(tmp_path):
    (file := tmp_path / "train.py").write_text(
        "if lean:\n    step = jax.jit(update, donate_argnums=0)\nelse:\n    step = jit(update)\n"
        "@functools.partial(eqx.filter_jit)\ndef score(x): ...\n"
    )
    user_files = UserFiles()
    assert user_files[str(file)]
    account = Accountant(user_files).close({}, set_up=[(str(file), 1), (str(file), 4)])
    found = {s.name: s.set_at[1] for s in account.settings}
    assert found == {"jit update": 4, "jit step": 4, "jit score": 5}


def test_the_users_files_are_listed_while_the_collector_finds_more():
    user_files = UserFiles()
    user_files.update({f"/app/{number}.py": True for number in range(5000)})

    def add(*_):
        user_files[f"/lib/{len(user_files)}.py"] = False

    gc.callbacks.append(add)
    try:
        assert len(user_files.seen()) == 5000
    finally:
        gc.callbacks.remove(add)


def traced(script):
    tracer = LineTracer(user_files := UserFiles((str(script),)))
    tracer.tree = tree = CallTree(user_files, lambda: None)
    tracer.start()
    try:
        runpy.run_path(str(script))
    finally:
        tracer.stop()
    return tree


def test_a_solvers_default_tolerance_and_its_method_are_read(tmp_path):
    lines = ["def solve(y, *, rtol=1e-7, method=None): ...", "solve(1)", "solve(1, method='rk4')"]
    (script := tmp_path / "job.py").write_text("\n".join(lines))
    tree = traced(script)

    calls = [c for v in tree.visits() for c in v.calls if c.name == "solve"]
    assert [(c.rtol, c.has_fixed_steps) for c in calls] == [(1e-7, False), (1e-7, True)]


def test_a_recording_has_the_switch_and_the_origins_of_a_trainers_modules(tmp_path):
    pytest.importorskip("torch")
    (library := tmp_path / "site-packages").mkdir()
    trainer = """\
        import torch
        def fit(model, detect_anomaly):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(14):
                with torch.autograd.set_detect_anomaly(detect_anomaly):
                    model(torch.ones(2, 2)).sum().backward()
                    optimizer.step()
        """
    (library / "trainer.py").write_text(textwrap.dedent(trainer))
    source = f"""\
        import sys; sys.path.append({str(library)!r})
        import torch, trainer
        model = torch.nn.Sequential(torch.nn.Linear(2, 2))
        trainer.fit(model, detect_anomaly=True)
        """
    account = forked.record(tmp_path, source, detail="full").notes["account"]
    (switch,) = account["switches"]
    assert (switch["name"], switch["set_at"][1], account["driver"][1]) == ("anomaly", 4, 4)
    assert {path: line[1] for path, line in account["modules"].items()} == {"Sequential": 3, "0": 3}


@pytest.mark.parametrize(
    ("script", "file", "is_users"),
    [
        ("/home/a", "/scratch/pytest.nn.conv_propagate_0p88b95w.py", False),
        ("/scratch", "/scratch/pytest.nn.conv_propagate_0p88b95w.py", False),
        ("/home/a", "/scratch/tmp36hiv3nz/_remote_module.py", False),
        ("/home/a", "/home/a/.cache/torch/hub/vision/hubconf.py", False),
        ("/scratch", "/scratch/model.py", True),
        ("/scratch/tmp36hiv3nz", "/scratch/tmp36hiv3nz/train.py", True),
        ("/home/a", "/scratch/project/model.py", True),
        ("/home/a", "/scratch/ipykernel_12/345.py", True),
    ],
)
def test_generated_and_fetched_files_are_not_the_users(monkeypatch, script, file, is_users):
    monkeypatch.setenv("TMPDIR", "/scratch/")
    monkeypatch.syspath_prepend(script)
    assert UserFiles()[file] is is_users


def test_looking_at_variables_leaves_a_comprehension_its_own(tmp_path):
    """From Python 3.12 on, a comprehension runs in the frame of the module or class around it."""
    script = tmp_path / "job.py"
    script.write_text(
        "k = 7\nodd = [\n    2 * k + 1\n    for k in range(3)\n]\n"
        "class Grid:\n    rows = [\n        row\n        for row in range(3)\n    ]\n"
    )
    tracer = LineTracer(UserFiles((str(script),)), on_line=variables_of)
    tracer.start()
    try:
        names = runpy.run_path(str(script))
    finally:
        tracer.stop()

    assert (names["odd"], names["Grid"].rows) == ([1, 3, 5], [0, 1, 2])


@pytest.mark.parametrize(
    ("setting", "every", "line"),
    [
        ("EVERY = 1", "EVERY", 1),
        ("every: int = 1", "config.every", 1),
        ("config = {'every': 1}", "config['every']", 1),
        ("parser.add_argument('--plot-every', default=1)", "args.plot_every", 1),
        ("def fit(rate, every=5): ...\nfit(every=1)", "self.every", 2),
        ("RATE, EVERY = 0.1, 1", "EVERY", 1),
        ("def fit(rate, every=5): ...\nfit(0.1, 1)", "every", 2),
        ("OFTEN = 1\nclass Plot:\n def __init__(self, every): ...\nPlot(OFTEN)", "self.every", 1),
        ("class Config:\n rate: float\n every: int = 5\nConfig(0.1, 1)", "config.every", 4),
        ("", "10", 2),
        ("every = len(loader)", "every", None),
    ],
)
def test_an_interval_is_followed_to_its_number(tmp_path, setting, every, line):
    (script := tmp_path / "job.py").write_text(f"{setting}\nif step % {every} == 0:\n    draw()\n")
    drawing = script.read_text().count("\n")
    found = {each.name: each.set_at[1] for each in intervals.of_files([str(script)], ())}
    assert found == ({f"interval {script}:{drawing}": line} if line else {})


@pytest.mark.parametrize(("ran", "line"), [(2, 2), (4, 4)])
def test_an_interval_that_returns_early_is_set_by_the_branch_that_ran(tmp_path, ran, line):
    (main := tmp_path / "job.py").write_text("if a:\n    draw(every=9)\nelse:\n    draw(every=1)")
    (other := tmp_path / "plots.py").write_text(
        "def draw(every=5):\n    if step % every:\n        return\n    figure()\n    save()\n"
    )
    found = intervals.of_files([str(main), str(other)], {(str(main), ran)})
    assert {each.name: each.set_at[:2] for each in found} == {
        f"interval {other}:{n}": (str(main), line) for n in (4, 5)
    }


def test_an_interval_holds_for_all_the_lines_inside_its_block(tmp_path):
    (script := tmp_path / "job.py").write_text(
        "every = 20\nif step % every == 0:\n    with no_grad():\n        score()\ntrain()\n"
    )
    found = {each.name: each.set_at[1] for each in intervals.of_files([str(script)], ())}
    assert found == {f"interval {script}:{n}": 1 for n in (3, 4)}


def test_a_package_that_pip_put_in_any_folder_is_not_the_users(tmp_path, monkeypatch):
    (tmp_path / "mesh-1.0.dist-info").mkdir()
    (tmp_path / "mesh-1.0.dist-info/RECORD").write_text("mesh/grid.py,sha256=x,9\n")
    monkeypatch.setattr("sys.path", ["/script", str(tmp_path)])
    user_files = UserFiles()
    assert not user_files[str(tmp_path / "mesh/grid.py")] and user_files[str(tmp_path / "mine.py")]


def test_of_a_large_project_the_files_that_ran_are_searched_first(tmp_path, monkeypatch):
    files = [str(tmp_path / f"part{n}.py") for n in range(9)]
    for file in files:
        Path(file).write_text("x = 1\n" * 10)
    monkeypatch.setattr(sources, "MAX_SEARCHED_LINES", 30)
    found = sources.searched(files, [(files[7], 1)], [(files[4], 2), ("/library.py", 1)])
    assert found == [files[7], files[4], files[0]]


def test_a_transform_is_found_where_it_is_given(tmp_path):
    (script := tmp_path / "job.py").write_text("Base(transform=None)\nSet(transform=neighbours)\n")
    assert list(spelling.transforms(str(script))) == [(2, "<module>", "neighbours")]


def test_a_call_inside_which_the_steps_end_counts_once_a_step(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("def predict(n):\n    end_step(n)\nfor n in range(3):\n    predict(n)\n")
    tracer = LineTracer(user_files := UserFiles((str(script),)))
    user_files[__file__] = False
    tracer.tree = tree = CallTree(user_files, lambda: None)
    ends = [tracer.start, lambda: None, tracer.stop]
    runpy.run_path(str(script), {"end_step": lambda n: ends[n]()})

    assert [c.count for v in tree.visits() for c in v.calls if c.name == "predict"] == [2]


def test_the_watchdog_leaves_a_parse_alone():
    polls, seen = [], []
    watchdog = Watchdog(1, lambda *_: polls.append(1))

    def inside(frame, event, _):
        if event == "c_call" and frame.f_code is ast.parse.__code__:
            seen.append(watchdog.handle(0, frame))

    sys.setprofile(inside)
    try:
        ast.parse("x = 1")
    finally:
        sys.setprofile(None)
    assert seen and not polls
    watchdog.handle(0, sys._getframe())
    assert polls


def test_what_the_recorders_signal_handler_calls_is_no_call_of_the_interrupted_line(tmp_path):
    (script := tmp_path / "job.py").write_text("import signal\nsignal.raise_signal(signal.SIGUSR2)")
    polls = []
    before = signal.signal(signal.SIGUSR2, Watchdog(1, lambda *poll: polls.append(poll)).handle)
    try:
        tree = traced(script)
    finally:
        signal.signal(signal.SIGUSR2, before)

    own = [visit for visit in tree.visits() if visit.line[:2] == (str(script), 2)]
    assert len(polls) == 1 and [visit.calls for visit in own] == [[]]


@pytest.mark.parametrize(
    ("behind", "share"), [([False, True, True, True], 0.25), ([False, None, None, None], None)]
)
def test_the_idle_share_is_of_whole_steps_and_only_if_mostly_known(behind, share):
    accountant = Accountant(UserFiles())
    for is_behind in behind:
        accountant.sample((("/app/train.py", 1, "main"),), 10, is_behind)
    accountant.end_step()
    accountant.sample((("/app/train.py", 2, "main"),), 500, False)
    assert accountant.close({}).idle_share == share


def test_a_loop_or_an_operator_is_not_spelt_as_the_call_that_ends_its_text(tmp_path):
    (script := tmp_path / "job.py").write_text(
        "from fractions import Fraction\nhalf = Fraction(1, 2)\n"
        "for x in (half for _ in range(2)):\n    half * abs(2)\n"
    )
    own = [visit for visit in traced(script).visits() if visit.line[0] == str(script)]
    calls = [(visit.line[1], call.spelling) for visit in own for call in visit.calls]
    assert {(2, "Fraction"), (3, ""), (4, "")} <= set(calls) and "abs" not in dict(calls).values()


@pytest.mark.parametrize(
    ("line", "is_sure"),
    [
        ("net = torch.compile(net)", True),
        ("if fast: net = torch.compile(net)", False),
        ("net = torch.compile(net) if fast else net", False),
    ],
)
def test_a_line_that_may_not_compile_is_no_sign_of_compiling(tmp_path, line, is_sure):
    (file := tmp_path / "job.py").write_text(line)
    assert bool(list(spelling.compiled(str(file)))) is is_sure


@pytest.mark.parametrize(
    ("loop", "takes_items"),
    [
        ("for x in data:\n    total += net(x.unsqueeze(0)).item()", True),
        ("for i in range(n):\n    total += net(data[i:i+1])", True),
        ("for i in range(n):\n    for j in range(i): d = pos[i] - pos[j]", True),
        ("pass\ntotal = sum(net(v).item() for v in data)", True),
        ("V = torch.rand(9, 4)\nfor v, y in zip(V, Y): total += net(v)", True),
        ("V = torch.rand(9, 4).split(3)\nfor v, y in zip(V, Y): total += net(v)", False),
        ("V = rng.normal(size=9)\nfor v in V: all_of([net(v) for net in nets])", True),
        ("for x, y in data:\n    total += loss(net(x), y).item()", False),
        ("for x in loader:\n    total += net(x.unsqueeze(0))", False),
        ("for i in range(0, n, 64):\n    total += net(data[i:i + 64][None])", False),
        ("for n in range(rollout):\n    state = net(state, forcing[n])", False),
    ],
)
def test_a_loop_over_single_items_is_told_from_one_over_batches(tmp_path, loop, takes_items):
    (file := tmp_path / "job.py").write_text(loop)
    assert bool(list(itemwise.of_lines([(str(file), 2)], set()))) is takes_items
