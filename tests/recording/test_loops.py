"""A step is one turn of the user's loop, however that is written.

Each program calls `exp` a known number of times in a turn, and five turns are timed.
"""

import json
import re
import runpy
import sys
import types
from unittest.mock import Mock

import pytest
from support import analyze, select

from dltoolkit.recording.sources import UserFiles
from dltoolkit.recording.steps.plain import PlainLoops

BRIEF_PROFILE = "from dltoolkit.recording.xla import scans; scans.PROFILED_SECONDS = 0.01"
SET_UP = """
import time, torch
from torch import nn
x = torch.ones(4)
a, b = nn.Linear(4, 4), nn.Linear(4, 4)
def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.001)
def learn(model, optimizer):
    model(x).exp().sum().backward()
    optimizer.step()
"""
# name: (program, calls of exp in a turn, its turns that the clock can see)
LOOPS = {
    "a critic's loop within the generator's": (
        """
critic, generator = sgd(a), sgd(b)
for _ in range(12):
    for _ in range(3):
        learn(a, critic)
    learn(b, generator)
""",
        4,
        12,
    ),
    "two optimizers in one function": (
        """
def train(first, second):
    learn(a, first)
    learn(a, first)
    learn(b, second)
both = sgd(a), sgd(b)
for _ in range(12):
    train(*both)
""",
        3,
        12,
    ),
    "a list of optimizers": (
        """
both = sgd(a), sgd(b)
for _ in range(12):
    b(a(x)).exp().sum().backward()
    for optimizer in both:
        optimizer.step()
""",
        1,
        12,
    ),
    "accumulated gradients": (
        """
optimizer = sgd(a)
for number in range(48):
    a(x).exp().sum().backward()
    if number % 4 == 3:
        optimizer.step()
""",
        4,
        12,
    ),
    "short epochs": (
        """
def epoch(optimizer):
    for _ in range(3):
        learn(a, optimizer)
optimizer = sgd(a)
for _ in range(6):
    epoch(optimizer)
""",
        1,
        18,
    ),
    "forces from autograd.grad, without a model": (
        """
class Dynamics:
    def forces(self):
        place = x.clone().requires_grad_()
        return torch.autograd.grad(place.exp().sum(), place)
dynamics = Dynamics()
list(map(lambda _: dynamics.forces(), range(12)))
""",
        1,
        12,
    ),
    "training after an evaluation": (
        """
with torch.no_grad():
    for _ in range(30):
        a(x).cos()
optimizer = sgd(a)
for _ in range(12):
    learn(a, optimizer)
""",
        1,
        12,
    ),
    "a closure of L-BFGS": (
        """
optimizer = torch.optim.LBFGS(a.parameters(), 0.01, 6, 99, tolerance_grad=0, tolerance_change=0)
def closure():
    optimizer.zero_grad()
    loss = a(x).exp().sum()
    loss.backward()
    return loss
for _ in range(2):
    optimizer.step(closure)
""",
        1,
        12,
    ),
    "gradients applied by hand": (
        """
for _ in range(13):
    state = x
    for _ in range(6):
        state = a(state).exp() / 9
    state.sum().backward()
""",
        6,
        13,
    ),
    "a gradient through a simulation": (
        """
for _ in range(14):
    state = start = x.clone().requires_grad_()
    for _ in range(30):
        state = state.exp() / 9
        time.sleep(0.002)
    torch.autograd.grad(state.sum(), start)
""",
        30,
        14,
    ),
    "a comprehension of slow calls": (
        """
def slow(part):
    time.sleep(0.003)
    return a(part).exp()
for _ in range(14):
    [slow(x) for _ in range(8)]
""",
        8,
        14,
    ),
    "inference, layer by layer": (
        """
for _ in range(13):
    for layer in (a, b):
        layer(x).exp()
""",
        2,
        13,
    ),
    "a Runge-Kutta step that calls a model": (
        """
def advance():
    for _ in range(4):
        a(x).exp()
for _ in range(12):
    advance()
""",
        4,
        12,
    ),
    "tokens from a generator": (
        """
def generate():
    for _ in range(13):
        yield a(x).exp()
tokens = [token for token in generate()]
""",
        1,
        12,
    ),
    "a solver that wraps the model anew": (
        """
class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = a
    def forward(self, x):
        return self.inner(x).exp()
kept = []
for _ in range(13):
    kept.append(Wrapped())
    kept[-1](x)
""",
        1,
        12,
    ),
    "an evaluation after a few calls to warm up": (
        """
for _ in range(3):
    a(x)
def evaluate():
    for _ in range(40):
        a(x).exp()
evaluate()
""",
        1,
        40,
    ),
    "a simulation": (
        """
class Field:
    def __init__(self):
        self.u = torch.ones(4)
    def advance(self):
        for _ in range(3):
            self.u = self.u.exp() / 9
        time.sleep(0.01)
def main():
    field = Field()
    for _ in range(13):
        field.advance()
main()
""",
        3,
        12,
    ),
    "an ensemble of models that loop over their layers": (
        """
class Member(nn.Linear):
    def forward(self, x):
        for _ in range(4):
            time.sleep(0.002)
            x = x.exp().cos()
        return x
members = [Member(4, 4) for _ in range(6)]
def predict():
    for member in members:
        member(x)
for _ in range(14):
    predict()
""",
        24,
        14,
    ),
    "a simulation after a set-up loop": (
        """
for _ in range(4):
    x.cos()
    time.sleep(0.01)
number = 0
while number < 13:
    x.exp()
    time.sleep(0.01)
    number += 1
""",
        1,
        12,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_step_is_one_turn(quick, name):
    program, calls, turns = LOOPS[name]
    done = quick(SET_UP + program)
    assert (done.returncode, len(done.notes["trace"]["steps"])) == (0, 5), done.stderr
    assert (done.count("aten::exp"), done.turns) == (5 * calls, turns)


def test_a_training_in_another_thread_is_named_as_the_cause(quick):
    program = """
import threading
optimizer = sgd(a)
thread = threading.Thread(target=lambda: [learn(a, optimizer) for _ in range(12)])
thread.start(), thread.join(), x.exp()
"""
    assert any("another thread" in text for text in quick(SET_UP + program).notes["warnings"])


@pytest.mark.parametrize(("updates", "calls"), [(3, 2), (30, 1)])
def test_what_follows_a_training_makes_the_steps_only_if_that_was_brief(quick, updates, calls):
    program = f"""
optimizer = sgd(a)
for _ in range({updates}):
    learn(a, optimizer)
    time.sleep(0.02)
for _ in range(120):
    a(x).exp().exp()
    time.sleep(0.02)
"""
    assert quick(SET_UP + program).count("aten::exp") == 5 * calls


LIBRARY = """
from torch import nn
class Writer(nn.Linear):
    def generate(self, x):
        for _ in range(12):
            self(x).exp()
"""
WRITING = """
import sys, torch
sys.path.append("site-packages")
from library import Writer
model = Writer(4, 4)
for _ in range({}):
    model.generate(torch.ones(4))
"""


@pytest.mark.parametrize(
    ("prompts", "step", "calls"), [(1, None, 1), (12, None, 12), (12, "model.generate", 12)]
)
def test_tokens_are_steps_only_if_no_loop_of_the_users_holds_them(
    quick, tmp_path, prompts, step, calls
):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text(LIBRARY)
    assert quick(WRITING.format(prompts), step=step).count("aten::exp") == 5 * calls


@pytest.mark.parametrize("step", ["optimizer.step", "torch.optim.SGD.step"])
def test_an_optimizers_step_can_be_named(quick, step):
    program = "def main(held):\n    for _ in range(12):\n        learn(a, held)\nmain(sgd(a))"
    done = quick(SET_UP + program, step=step)
    assert (f"5 steps ({step})" in done.stderr, done.count("aten::exp")) == (True, 5)


def test_a_simulation_has_its_lines_and_keeps_its_variables(quick):
    source = """
        import time, torch
        def main(rate):
            given = locals()
            u = torch.ones(4)
            for number in range(20):
                u = (u * rate).cos()
                time.sleep(0.01)
            print(number, rate, given["rate"], u.shape[0])
        main(2)
    """
    done = quick(source, detail="full")
    assert done.stdout == "19 2 2 4\n"
    found = "SELECT DISTINCT source_line, source_exact FROM ops WHERE name = 'aten::cos'"
    assert select(done.folder, found) == [(7, True)]


def test_a_loop_without_tensors_is_no_step(quick):
    source = """
        import time, torch
        for _ in range(12):
            time.sleep(0.005)
        torch.ones(4).exp()
    """
    done = quick(source)
    assert (done.notes["trace"]["steps"], done.count("aten::exp")) == ([], 1)


def test_a_fault_in_finding_steps_leaves_the_job_running(quick):
    broken = "from dltoolkit.recording.steps import finder; finder.frames = None"
    done = quick(SET_UP + LOOPS["short epochs"][0] + "print('trained')", prelude=broken)
    assert (done.returncode, done.stdout) == (0, "trained\n")
    assert done.stderr.count("Recording failed") == 1


JAX = """
import time, jax, jax.numpy as jnp
x = jnp.ones(4)
"""
JAX_LOOPS = {
    "a loop that only runs while a function is traced": """
@jax.jit
def advance(x):
    for _ in range(40):
        time.sleep(0.03)
        x = jnp.cos(x)
    return x
for _ in range(12):
    x = advance(x)
""",
    "an update outside jit": """
gradient, scale = jax.jit(jax.grad(lambda x: (x * x).sum())), jax.jit(lambda x: x / 9)
for _ in range(30):
    scale(x)
for _ in range(12):
    step = gradient(x)
    for _ in range(20):
        x = x - scale(step)
""",
    "after a check of the gradient": """
for _ in range(2):
    jax.grad(jnp.sum)(x)
advance = jax.jit(jnp.cos)
for _ in range(30):
    x = advance(x)
""",
    "a gradient now and then": """
advance, slope = jax.jit(jnp.cos), jax.jit(jax.grad(jnp.sum))
for number in range(40):
    x = advance(x)
    if number % 12 == 0:
        slope(x)
""",
    "elements that are read one by one": """
advance, y = jax.jit(jnp.cos), jnp.ones(20)
for _ in range(12):
    x = advance(x)
    for site in range(20):
        time.sleep(0.002)
        float(y[site])
""",
    "two functions in one line": """
advance, analyse = jax.jit(jnp.cos), jax.jit(jnp.sin)
def forecast(x):
    return advance(x)
for _ in range(20):
    x = analyse(forecast(x))
""",
    "members whose first calls compile": """
def advance(x):
    time.sleep(0.5)
    return x + 1
advance, members = jax.jit(advance), [jnp.ones(1 + number % 2) for number in range(32)]
def forecast(members):
    return [advance(member) for member in members]
for _ in range(14):
    members = forecast(members)
""",
    "a gradient for each element": """
slope = jax.jit(jax.grad(jnp.sum))
def assemble(x):
    return [slope(x) for _ in range(32)][0]
for _ in range(14):
    x = x - assemble(x)
""",
    "nothing jitted": """
for _ in range(12):
    x = x - jax.grad(lambda x: (x * x).sum())(x) / 9
""",
    "compiled ahead of time": """
advance = jax.jit(jnp.cos).lower(x).compile()
for _ in range(12):
    x = advance(x)
""",
}


@pytest.mark.parametrize("name", JAX_LOOPS)
def test_a_jax_step_is_one_turn(quick, jax, name):
    done = quick(JAX + JAX_LOOPS[name])
    turns = int(re.findall(r"^for \w+ in range\((\d+)", JAX_LOOPS[name], re.MULTILINE)[-1])
    assert (len(done.notes["trace"]["steps"]), done.turns) == (5, turns), done.stderr


def test_a_function_that_is_jitted_in_each_epoch_is_noted(quick, jax):
    source = """once = jax.jit(jnp.sin)
for epoch in range(4):
    advance = jax.jit(jnp.cos)
    for _ in range(12):
        x = advance(x)
"""
    notes = json.loads((quick(JAX + source).folder / "timed.dltoolkit.json").read_text())
    again = [each for each in notes["account"]["settings"] if each["name"].startswith("jit again")]
    assert [(each["spelling"], each["set_at"][1]) for each in again] == [
        ("cos", JAX.count("\n") + 3)
    ]


def test_the_python_between_jitted_calls_has_its_lines(quick, jax):
    source = """
def get_batch():
    time.sleep(0.1)
advance = jax.jit(jnp.cos)
for _ in range(9):
    get_batch()
    x = advance(x)
    time.sleep(0.1)
"""
    longest = "SELECT activity, arg_max(source_line, dur_ns) FROM host_spans GROUP BY activity"
    found = dict(select(quick(JAX + source, steps=2).folder, longest))
    assert (found["input"], found["python"]) == (6, 11)


def test_the_turns_of_a_lone_scan_are_steps(quick, jax):
    source = """
def advance(u, _):
    return jnp.tanh(u @ u), None
jax.lax.scan(advance, jnp.eye(400), length=30)[0].block_until_ready()
"""
    folder = quick(JAX + source).folder
    assert select(folder, "SELECT origin, count(*) FROM steps GROUP BY ALL") == [("scan", 29)]
    products = "SELECT count(*) FROM ops WHERE source_line = 6 AND step NOT NULL GROUP BY step"
    assert len(set(select(folder, products))) == 1  # Each has the same work, at its line.


@pytest.mark.parametrize(
    "set_up",
    [
        "time.sleep(1.1); big = big + 1",
        "jax.lax.scan(lambda u, _: (jnp.sin(u), None), x, length=500)[0].block_until_ready()",
        "for _ in range(3): big = jax.jit(jnp.sin)(big)",
    ],
)
def test_a_lone_scan_is_found_after_any_set_up(quick, jax, set_up):
    source = f"""
big = jnp.eye(500)
{set_up}
jax.lax.scan(lambda u, _: (jnp.tanh(u @ u), None), big, length=60)[0].block_until_ready()
"""
    done = quick(JAX + source, max_seconds=1)
    assert done.notes["scan"]["turns"] == 60
    assert select(done.folder, "SELECT DISTINCT origin FROM steps") == [("scan",)]


@pytest.mark.parametrize(
    ("job", "turns"),
    [
        ("for _ in range(3):\n    run(x).block_until_ready()", 64),
        ("x = run(x).block_until_ready()\nfor _ in range(12):\n    small(x)", 64),
        ("jax.lax.map(run, jnp.stack([x, x])).block_until_ready()", 128),
        ("jax.jit(lambda x: run(x) + 1).lower(x).compile()(x).block_until_ready()", 64),
    ],
    ids=["three calls", "a brief loop follows", "two seeds", "compiled ahead"],
)
def test_a_long_scan_is_the_job_however_it_is_called(quick, jax, job, turns):
    source = """
small = jax.jit(jnp.sin)
small(x)
def advance(u, _):
    return small(u @ u), None
run = jax.jit(lambda x: jax.lax.scan(advance, x[0] * jnp.eye(800), length=64)[0][0, :4])
"""
    done = quick(JAX + source + job, prelude=BRIEF_PROFILE)
    assert done.notes["scan"]["turns"] == turns, done.stderr


@pytest.mark.parametrize("module", ["torch", "fractions"])
def test_a_loop_is_traced_if_it_may_hold_steps_also_from_a_jump_without_a_line(tmp_path, module):
    (file := tmp_path / "train.py").write_text(
        "def invert(order):\n    for k in order:\n        for i in order:\n"
        "            if i == k:\n                library.count(i)\n"
    )
    user_files, early = UserFiles(), lambda: False
    user_files[__file__] = False
    finder = Mock(running_kind=lambda: 0)
    loops, found = PlainLoops(Mock(), finder, user_files, early, early), []
    loops._trace = found.append

    def at_each_instruction(frame, *_):
        frame.f_trace_opcodes = True
        if frame.f_code.co_name == "invert" and frame.f_lineno in (None, 4):
            loops._give_up_ns = 0
            sys.settrace(None)
            loops.look(frame)
            sys.settrace(at_each_instruction)
        return at_each_instruction

    invert = runpy.run_path(str(file))["invert"]
    invert.__globals__["library"] = library = types.ModuleType(module)
    library.count = abs
    sys.settrace(at_each_instruction)
    try:
        invert([1, 2])
    finally:
        sys.settrace(None)
    assert bool(found) == (module == "torch")


def test_the_cap_ends_the_opening_within_a_long_line(quick, jax):
    source = "x = jnp.sin(x)\ntime.sleep(2) or print(sys.gettrace())"
    assert quick(f"import sys\n{JAX}\n{source}", max_seconds=0.5).stdout == "None\n"


def test_a_brief_loop_that_ends_the_script_is_not_lost_as_set_up(quick, jax):
    source = """
for rate in (0.1, 0.2, 0.5):
    time.sleep(0.02)
    x = jnp.sin(rate * x)
print(1)
"""
    done = quick(JAX + source)
    assert "Nothing was recorded" not in done.stderr
    assert select(done.folder, "SELECT count(*) > 0 FROM ops") == [(True,)]


def test_the_turns_of_a_lone_while_loop_are_steps(quick, jax):
    source = """
turn = lambda state: (state[0] + 1, jnp.tanh(state[1] @ state[1]))
solve = jax.jit(lambda u, end: jax.lax.while_loop(lambda state: state[0] < end, turn, (0, u)))
solve(jnp.eye(400), 30)[1].block_until_ready()
"""
    done = quick(JAX + source, prelude=f"{BRIEF_PROFILE}; scans.OPEN_ENDED_SECONDS = 300")
    ((origin, steps),) = select(done.folder, "SELECT origin, count(*) FROM steps GROUP BY ALL")
    assert origin == "scan" and steps in (29, 30)  # The condition is tested once more.
    assert done.notes["scan"]["called_at"][1] == len((JAX + source).splitlines())


def test_the_steps_of_a_scan_are_not_those_of_a_loop_inside_it(quick, jax):
    source = """
def inner(state):
    u = jax.lax.fori_loop(0, state[0] + 1, lambda _, u: jnp.tanh(u @ u), state[1])
    u = jnp.sort(jnp.tanh(u @ u), axis=0)
    return state[0] + 1, jnp.cumsum(u, 1) @ jnp.cos(u)
def advance(u, _):
    u = jax.lax.while_loop(lambda state: state[0] < 3, inner, (0, u))[1]
    return jax.pure_callback(lambda u: time.sleep(0.01) or u, u, u), None
jax.lax.scan(advance, jnp.eye(32), length=100)[0].block_until_ready()
"""
    lengths = select(quick(JAX + source).folder, "SELECT dur_ns FROM steps WHERE origin = 'scan'")
    assert lengths and min(lengths) >= (10_000_000,)


SWEEP = """
def train(updates):
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(updates):
        time.sleep(0.01)
        model(x).sum().backward()
        optimizer.step()
"""


def test_a_sweep_of_short_trainings_keeps_its_updates_as_steps(quick):
    done = quick(SET_UP + SWEEP + "for seed in range(30):\n    train(4)")
    assert analyze(done.folder).job.steps == 120


def test_two_optimizers_in_each_step_of_a_short_epoch_leave_the_steps_as_they_are(quick):
    source = """
first, second = sgd(a), sgd(b)
def epoch():
    for _ in range(7):
        b(a(x)).sum().backward()
        first.step()
        second.step()
for _ in range(6):
    epoch()
"""
    assert analyze(quick(SET_UP + source).folder).job.steps == 42


def test_a_second_stage_in_the_same_loop_is_sampled_as_the_first(quick):
    done = quick(SET_UP + SWEEP + "train(20)\ntrain(40)", detail="full")
    samples = done.notes["account"]["samples"]
    assert len({tuple(s["lines"][0]) for s in samples if s["activity"] == "sleep"}) == 1


def test_no_thread_of_the_recorder_parses_source(quick, jax):
    """Before Python 3.11.8 that can make a parse in the program's own thread fail."""
    watch = """
import ast, threading
parse = ast.parse
def watched(*args, **kwargs):
    if threading.get_ident() != threading.main_thread().ident:
        print("elsewhere")
    return parse(*args, **kwargs)
ast.parse = watched
"""
    source = """
kept = [b"x" * 2**20 for _ in range(40) if not time.sleep(0.01)]
advance = jax.jit(jnp.sin)
for _ in range(16):
    x = time.sleep(0.02) or advance(x)
"""
    done = quick(JAX + source, prelude=watch, detail="full")
    assert (done.stdout, len(done.notes["trace"]["steps"])) == ("", 5), done.stderr


def test_a_compiled_loop_that_floods_the_profiler_ends_the_trace(quick, jax):
    source = """
small = jnp.eye(3)
turn = lambda state: (state[0] + 1, jnp.linalg.inv(state[1]))
print(jax.lax.while_loop(lambda state: state[0] < 1_000_000, turn, (0, small))[0])
"""
    early = "from dltoolkit.recording.xla import flood; flood.MOST_BYTES = 1 << 20"
    done = quick(JAX + source, prelude=early)
    assert done.stdout == "1000000\n", done.stderr
    assert any("filled the profiler" in warning for warning in done.notes["warnings"])


def test_waiting_for_queued_steps_is_not_work_between_them(quick, jax):
    source = """
advance, x = jax.jit(lambda x: jnp.tanh(x @ x)), jnp.eye(700)
for number in range(41):
    x = advance(x)
    if number % 10 == 0:
        x.block_until_ready()
"""
    stretches = quick(JAX + source).clock["stretches"]
    assert {stretch["part"] for stretch in stretches if stretch["recurs"]} == set()


def test_a_script_can_send_its_code_away_and_join_all_its_threads(quick, jax):
    pytest.importorskip("cloudpickle")
    source = """
import pickle, threading, cloudpickle, jax
class Model(nn.Linear):
    pass
model = Model(4, 4)
for _ in range(4):
    model(x)
class Descent(torch.optim.SGD):
    pass
optimizer = Descent(model.parameters())
slope = jax.jit(jax.grad(lambda x: x * x))
copies = pickle.loads(cloudpickle.dumps((model, optimizer, slope)))
copies[1].step()
print(copies[0](x).shape[0], copies[2](3.0), threading.active_count())
"""
    done = quick(SET_UP + source)
    assert done.stdout == "4 6.0 1\n", done.stderr


def test_what_is_made_of_a_jitted_function_compiles_as_itself(quick, jax):
    source = """
energy = jax.jit(lambda x: (x**2).sum())
slope = jax.jit(jax.grad(energy)).lower(x).compile()
print(slope(x).tolist(), jax.eval_shape(jax.vmap(energy), jnp.ones((2, 3))).shape)
print(isinstance(energy, jax.stages.Wrapped), hasattr(jax.grad(energy), "lower"))
"""
    assert quick(JAX + source).stdout == "[2.0, 2.0, 2.0, 2.0] (2,)\nTrue False\n"


def test_a_framework_that_lacks_what_we_watch_runs_unrecorded(quick, jax):
    done = quick(JAX + "print(int(x.sum()))", prelude="import jax; del jax.stages.Compiled")
    assert (done.stdout, done.stderr.count("Recording failed")) == ("4\n", 1)


def test_a_scan_of_long_turns_is_profiled_for_longer(quick, jax):
    source = """
def advance(u, _):
    pause = lambda u: time.sleep(0.02) or u
    return jax.pure_callback(pause, x, jnp.tanh(u)) + jnp.sum(big @ (big * u[0])), None
big = jnp.zeros((200, 200))
jax.lax.scan(advance, x, length=64)[0].block_until_ready()
"""
    done = quick(JAX + source, prelude=BRIEF_PROFILE)
    assert (done.returncode, done.notes["scan"]["turns"]) == (0, 64), done.stderr
    assert select(done.folder, "SELECT DISTINCT origin FROM steps") == [("scan",)]


def test_tiny_updates_of_weights_that_a_trainer_keeps_are_steps(quick, jax):
    source = """
update, kept = jax.jit(lambda x: x - jax.grad(jnp.sum)(x)), [x]
def learn():
    kept[0] = update(kept[0])
def epoch():
    for _ in range(20):
        learn()
for _ in range(12):
    epoch()
"""
    assert quick(JAX + source).turns == 20 * 12


def test_a_loader_that_a_library_makes_again_keeps_the_users_line(quick, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "trainer.py").write_text("def prepare(old): return type(old)(old.dataset, 2)")
    done = quick(f"""\
        import sys, torch
        sys.path.append({str(folder)!r})
        import trainer
        loader = torch.utils.data.DataLoader(torch.ones(28, 4), 2)
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        for batch in trainer.prepare(loader):
            optimizer.step()
        """)
    assert [loader["made_at"][1] for loader in done.clock["loaders"]] == [4]


def test_a_huge_step_is_detailed_once_and_without_its_graph(quick):
    prelude = "from dltoolkit.recording import stages; stages.HUGE_STEP_BYTES = 100"
    program = "optimizer = sgd(a)\nfor _ in range(15):\n    learn(a, optimizer)"
    notes = quick(SET_UP + program, prelude=prelude, detail="full").notes
    assert (notes["detail"]["steps"], notes["execution_trace"]) == ([11], None)
    assert "To spare memory" in notes["warnings"][0]


MAKES_DATA = """
def solve():
    for _ in range({turns}):
        time.sleep(0.002)
        x.sin()
def train():
    optimizer = sgd(a)
    for _ in range(40):
        learn(a, optimizer)
def main():
    solve()
    {then}
    print("ended")
main()
"""


def test_stop_waits_for_the_training_after_a_loop_that_makes_data(quick):
    done = quick(SET_UP + MAKES_DATA.format(turns=100, then="train()"), stop=True)
    assert (done.count("aten::exp"), done.stdout, done.notes["warnings"]) == (5, "", [])


@pytest.mark.parametrize(("then", "warnings"), [("train()", 1), ("print(x)", 0)])
def test_stop_says_so_if_it_gives_up_before_a_training(quick, then, warnings):
    prelude = f"from dltoolkit.recording import job; job.PATIENCE = {0 if warnings else 6}"
    done = quick(SET_UP + MAKES_DATA.format(turns=1000, then=then), stop=True, prelude=prelude)
    assert (done.count("aten::sin"), done.stdout) == (5, "")
    assert sum("before train.py:22," in text for text in done.notes["warnings"]) == warnings
