"""The rules on compiled JAX code, on one live recording of many small functions.

Their least shares are lowered to nothing, so only the programs decide, and no time does.
"""

import json
import re
from unittest.mock import Mock

import pytest
from support import ROOT, analyze, cli

import dltoolkit
from dltoolkit.diagnosis import rules
from dltoolkit.diagnosis.account import Lines
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules import long_loop, undonated_buffer
from dltoolkit.diagnosis.rules.shared import (
    carried,
    compiled_lines,
    compiled_substitutes,
    compiled_sums,
    diagonals,
    invariants,
    repeated_rows,
    unrolled,
)
from dltoolkit.diagnosis.rules.shared.compiled import compiled
from dltoolkit.ingest.enrich.jit import xla_dataflow
from dltoolkit.store.account import Account, Sample, Visit

PROGRAM = ROOT / "tests/workloads/jax_compiled_faults.py"
MARKS = {
    number: (mark[1], mark[2])
    for number, text in enumerate(PROGRAM.read_text().splitlines(), 1)
    if (mark := re.search(r"  # ([\w-]+)(?:: (.*))?$", text))
}
STRUCTURAL = (
    "cheaper-call",
    "unused-branch",
    "undonated-buffer",
    "jacobian-mode",
    "partial-result",
    "long-loop",
    "repeated-work",
    "structured-product",
    "row-by-row",
    "shape-mismatch",
)

HEAVY_LOOP = """
import jax, jax.numpy as jnp
from dltoolkit.recording.xla import backend

backend.MAX_GROWTH_BYTES = 1 << 19

@jax.jit
def solve(x):
    turn = lambda state: (state[0] + 1, jnp.tanh(state[1]))
    return jax.lax.while_loop(lambda state: state[0] < 5000, turn, (0, x))[1]

x = jnp.ones(1024)
for _ in range(12):
    x = solve(x).block_until_ready()
"""

TWO_LOOPS = """
import jax, jax.numpy as jnp
@jax.jit
def deposit(x):
    x = jax.lax.fori_loop(0, 1200, lambda i, v: jnp.tanh(v + i), x)
    return jax.lax.fori_loop(0, 1300, lambda i, v: jnp.sin(v * i), x)
for _ in range(12):
    deposit(jnp.ones(1024)).block_until_ready()
"""

SAME_MATRIX = """
import jax, jax.numpy as jnp

@jax.jit
def advance(system, moving, u):
    u = jnp.linalg.solve(system, u)
    return jnp.linalg.solve(moving, u), moving + 1e-3

system, moving, u = 2 * jnp.eye(64), 3 * jnp.eye(64), jnp.ones(64)
for _ in range(16):
    u, moving = advance(system, moving, u)
"""

LATE = """
import time, jax, jax.numpy as jnp

def squash(x):
    return jnp.tanh(x)

def never_called(x):
    return x

x = jnp.ones(4)
time.sleep(1.1)
advance = jax.jit(lambda x: squash(x))
def step(x):
    return advance(x)
for _ in range(12):
    x = step(x)
"""

SAMPLER = """
import jax, jax.numpy as jnp
from builtins import object as NUTS

def while_below(limit, turn, x):
    counted = lambda state: (state[0] + 1, turn(state[1]))
    return jax.lax.while_loop(lambda state: state[0] < limit, counted, (0, x))[1]

kernel = NUTS()
draw = jax.jit(lambda x, n, m: while_below(n, lambda y: while_below(m, jnp.tanh, y), x))
x = jnp.ones(8192)
for _ in range(6):
    x = draw(x, 4, {}).block_until_ready()
"""

RECURRENT = """
import jax, jax.numpy as jnp
@jax.jit
def advance(same, layers, x):
    for each in layers:
        x = jnp.tanh(x @ {})
    return x
x, layers = jnp.ones((8, 32)), [jnp.ones((32, 32))] * 6
for _ in range(12):
    x = advance(layers[0], layers, x)
"""

GROWING = """
import jax, jax.numpy as jnp

advance, x, history = jax.jit(jnp.cos), jnp.ones(4), jnp.zeros(0)
for _ in range(16):
    x = advance(x)
    history = jnp.append(history, x)
"""

SOLVER = """
import jax, jax.numpy as jnp
from builtins import dict as PIDController, object as Tsit5

@jax.jit
def diffeqsolve(x):
    stages = lambda x: jax.lax.fori_loop(0, 6, lambda _, y: jnp.tanh(y), x)
    turn = lambda s: (s[0] + 1, stages(s[1]) ** {})
    return jax.lax.while_loop(lambda s: s[0] < 400, turn, (0, x))[1]

solver = Tsit5()
control = PIDController(rtol={})
x, solve = jnp.ones((2, 512)), jax.jit(jax.vmap(diffeqsolve))
for _ in range(6):
    x = solve(x).block_until_ready()
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """Each rule's findings, by line."""
    pytest.importorskip("jax")
    folder, said = tmp_path_factory.mktemp("compiled") / "run", {}
    options = ("--detail", "light", "--steps", "1", "--step", "step", "--max-seconds", "600")
    done = cli("record", "-o", folder, "--no-report", *options, PROGRAM)
    assert done.returncode == 0, done.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xla_dataflow, "MIN_SHARE", 0)
        for module in (carried, diagonals, invariants, repeated_rows):
            patch.setattr(module, "MIN_SHARE", 1e-9)
        patch.setattr(carried, "LOSS_SHARE", 1e-9)
        patch.setattr(compiled_lines, "WINDOWS_SHARE", 0)
        patch.setattr(compiled_substitutes, "SLOW_PRODUCT_NS", 0)
        with dltoolkit.open(folder) as run:
            for name in (*STRUCTURAL, "costly-line"):
                judge = rules.get(name).judge
                patch.setitem(judge.__globals__, "MIN_SHARE", 1e-9)
                patch.setitem(judge.__globals__, "_in_fusions", lambda *_: ())
                said[name] = {f.source.line: f for f in judge(MeasuredRun(run._catalog))}
                for finding in said[name].values():
                    assert run.sql(finding.query).row(0, named=True) == finding.evidence
    return said


@pytest.mark.parametrize("rule", STRUCTURAL)
def test_a_rule_reports_its_faults_and_neither_their_twins_nor_near_misses(found, rule):
    assert set(found[rule]) == {line for line, (name, _) in MARKS.items() if name == rule}


def test_a_costly_line_gets_the_hint_for_what_it_does(found):
    for line, (rule, words) in MARKS.items():
        if rule == "costly-line":
            assert words in found[rule][line].fix
            assert found[rule][line].saving_ns is None


def test_findings_give_the_programs_own_numbers_and_names(found):
    reverse, forward, hessian, cost = (f for _, f in sorted(found["jacobian-mode"].items()))
    assert re.search("200 passes.* fewer inputs.*jacfwd", reverse.detail + reverse.fix)
    assert re.search("64 passes.* fewer outputs.*jacrev", forward.detail + forward.fix)
    assert "jax.jvp" in hessian.fix and "96 passes" in cost.detail
    (copy,) = found["undonated-buffer"].values()
    assert "`history` where `store`" in copy.fix
    turns = [f.detail.split()[3] for _, f in sorted(found["long-loop"].items())]
    assert turns == ["1,200", "64"]


def test_steps_that_fill_the_profiler_are_recorded_only_once(tmp_path):
    pytest.importorskip("jax")
    (script := tmp_path / "solve.py").write_text(HEAVY_LOOP)
    done = cli("record", "-o", tmp_path / "run", "--no-report", "--detail", "light", script)
    assert "Recorded 1 step " in done.stderr


def judged(folder, source, rule, *options):
    pytest.importorskip("jax")
    (script := folder / "job.py").write_text(source)
    cli("record", "-o", folder / "run", "--no-report", "--steps", "1", *options, script)
    with dltoolkit.open(folder / "run") as run:
        return list(rules.get(rule).judge(MeasuredRun(run._catalog)))


def test_work_on_an_argument_that_stays_the_same_is_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(xla_dataflow, "MIN_SHARE", 0)
    monkeypatch.setattr(invariants, "MIN_SHARE", 1e-9)
    (finding,) = judged(tmp_path, SAME_MATRIX, "repeated-work")
    assert finding.source.line == 6 and "only on `system`," in finding.detail


@pytest.mark.parametrize(
    ("exponent", "rtol", "line", "words"),
    [(0.2, "1e-5", 11, "stiff"), (0.2, "1e-9", 12, "rtol=0.0001"), (1, "1e-9", 9, "fixed size")],
)
def test_a_solvers_many_steps_are_put_down_to_its_method_or_tolerance(
    tmp_path, monkeypatch, exponent, rtol, line, words
):
    """A solver that chooses its steps takes a root in each."""
    monkeypatch.setattr(xla_dataflow, "MIN_SHARE", 0)
    monkeypatch.setattr(long_loop, "MIN_SHARE", 1e-9)
    source = SOLVER.format(exponent, rtol)
    (finding,) = judged(tmp_path, source, "long-loop", "--detail", "light")
    assert finding.source.line == line and "400 turns" in finding.detail and words in finding.fix
    fifth_root = pytest.approx(0.9 * finding.evidence["per_step_ns"], abs=1)
    assert finding.saving_ns == (fifth_root if line == 12 else None)


def test_loops_that_are_large_only_together_are_one_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(xla_dataflow, "MIN_SHARE", 0)
    monkeypatch.setattr(long_loop, "LEAST_PART", 0)
    monkeypatch.setattr(long_loop, "MIN_SHARE", 1.5)
    assert judged(tmp_path, TWO_LOOPS, "long-loop", "--detail", "light") == []
    monkeypatch.setattr(long_loop, "MIN_SHARE", 1e-9)
    with dltoolkit.open(tmp_path / "run") as run:
        graph = compiled(MeasuredRun(run._catalog))
        loops = [node for node in graph.nodes if node.name == "while"]
        (finding,) = long_loop._of_several(graph, loops)
    (other,) = {5, 6} - {finding.source.line}
    assert finding.detail.endswith(f"more such at job.py:{other}.")


def test_a_solve_that_is_the_whole_job_is_told_of_its_many_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(xla_dataflow, "MIN_SHARE", 0)
    monkeypatch.setattr(long_loop, "MANY_TURNS", 300)
    source = SOLVER.format(0.2, "1e-5").replace("range(6)", "range(1)")
    (finding,) = judged(tmp_path, source, "long-loop", "--detail", "light")
    assert (finding.source.line, finding.saving_ns) == (11, None) and "stiff" in finding.fix
    assert re.search("takes 40[01] steps", finding.detail)


def test_a_solver_with_a_brownian_tree_is_told_at_the_tree(tmp_path, monkeypatch):
    monkeypatch.setattr(xla_dataflow, "MIN_SHARE", 0)
    monkeypatch.setattr(long_loop, "MIN_SHARE", 1e-9)
    source = SOLVER.format(1, 0.1).replace("Tsit5", "VirtualBrownianTree")
    (finding,) = judged(tmp_path, source, "long-loop", "--detail", "light")
    assert finding.source.line == 11 and "UnsafeBrownianPath" in finding.fix


def test_lines_that_are_compiled_after_a_long_set_up_have_their_text(tmp_path):
    pytest.importorskip("jax")
    (script := tmp_path / "job.py").write_text(LATE)
    options = ("--detail", "light", "--max-seconds", "1", "--step", "step")
    cli("record", "-o", tmp_path / "run", "--no-report", *options, script)
    lines = json.loads((tmp_path / "run/timed.dltoolkit.json").read_text())["lines"][str(script)]
    assert lines["5"].strip() == "return jnp.tanh(x)" and "8" not in lines


@pytest.mark.parametrize(("steps", "lines"), [(100, [9]), (10, [])])
def test_a_samplers_long_trajectories_are_told_where_it_is_made(
    tmp_path, monkeypatch, steps, lines
):
    monkeypatch.setattr(xla_dataflow, "MIN_SHARE", 0)
    monkeypatch.setattr(long_loop, "MIN_SHARE", 1e-9)
    findings = judged(tmp_path, SAMPLER.format(steps), "long-loop", "--detail", "light")
    assert [f.source.line for f in findings if "400 gradients" in f.detail] == lines
    assert len(findings) == len(lines)


@pytest.mark.parametrize(("weights", "line"), [("same", 5), ("each", None)])
def test_a_recurrence_is_told_from_a_loop_over_layers(tmp_path, monkeypatch, weights, line):
    pytest.importorskip("jax")
    monkeypatch.setattr(xla_dataflow, "MIN_SHARE", 0)
    (script := tmp_path / "job.py").write_text(RECURRENT.format(weights))
    cli("record", "-o", tmp_path / "run", "--no-report", "--detail", "light", script)
    with dltoolkit.open(tmp_path / "run") as run:
        loop = unrolled.recurrence(compiled(MeasuredRun(run._catalog)))
    assert (loop and loop.line) == line


def test_an_array_that_grows_is_not_told_to_be_jitted(tmp_path):
    pytest.importorskip("jax")
    (script := tmp_path / "job.py").write_text(GROWING)
    cli("record", "-o", tmp_path / "run", "--no-report", script)
    first = analyze(tmp_path / "run").findings[0]
    assert (first.rule, first.source.line) == ("recompile", 7) and "Python list" in first.fix


@pytest.mark.parametrize(("pace_ms", "saving_ms"), [(50, 40), (15, None)])
def test_a_rare_update_outside_jit_gets_what_the_profiled_steps_lack(pace_ms, saving_ms):
    """Of synthetic facts: the profiled steps take 10 ms."""
    call, update = ("/app/a.py", 1, "main"), ("/app/a.py", 2, "main")
    samples = [Sample([call], "jitted", "", "", 97), Sample([update], "eager", "jax.set", "", 3)]
    run = Mock(paces={0: {"mean_ns": 10**7}}, recordings=[])
    run.bare_code_at = lambda source: "data = data.at[n].set(u)" * (source.line == 2)
    run.catalog.rows.return_value = [{}]
    lines = Lines(run, 0, Account(2, [Visit(call, None, 2)], samples=samples))
    lines.step_ns = pace_ms * 10**6
    found = [(f.source.line, f.saving_ns) for f in undonated_buffer._in_other_steps(lines)]
    assert found == ([(2, saving_ms * 10**6)] if saving_ms else [])


ROOMY = """
import jax, jax.numpy as jnp

@jax.jit
def diffeqsolve(x):
    order = jnp.argsort(jnp.arange({}) * x[0])
    with jax.named_scope("outer-loop"), jax.named_scope("checkpointed-fwd"):
        turn = lambda s: (s[0] + 1, jnp.sort(jnp.tanh(s[1])))
        x = jax.lax.while_loop(lambda s: s[0] < 4, turn, (0, x))[1]
    return x, jnp.tanh(order[:, None] * x)

x, solve = jnp.ones(4096), jax.jit(lambda x: diffeqsolve(x))
for _ in range(6):
    jax.block_until_ready(solve(x))
"""


@pytest.mark.parametrize(("room", "gain"), [(80, 0.9), (8, None)])
def test_room_for_far_more_steps_than_a_solver_takes(tmp_path, monkeypatch, room, gain):
    """Four steps get a limit of 32, for which Diffrax keeps 8 states."""
    monkeypatch.setattr(xla_dataflow, "MIN_SHARE", 0)
    monkeypatch.setattr(long_loop, "MIN_SHARE", 1e-9)
    found = judged(tmp_path, ROOMY.format(room), "long-loop", "--detail", "light")
    gains = [f.saving_ns / f.evidence["per_step_ns"] for f in found if "max_steps=32" in f.fix]
    assert gains == ([pytest.approx(gain, abs=0.01)] if gain else [])


def fused(name, parts, each_ns, elements=10**6):
    """A synthetic kernel that runs once in a step."""
    summed = [Mock(shape=[10, elements // 10])]
    inner = [
        Mock(is_product=p == "dot", size=elements, reads=summed, row={"phase": ""}) for p in parts
    ]
    for part, opcode in zip(inner, parts, strict=True):
        part.name, part.arguments = opcode, {}
    ns = each_ns * elements
    return Mock(arguments={"instruction": name}, parts=inner, runs=1, span_ns=ns, ns=ns)


@pytest.mark.parametrize(
    ("kernels", "gain"),
    [
        ([fused("ynn_fusion.1", ["reduce"], 8)], 0.9),
        # XLA's own loop would lose 0.7 ms on this second sum.
        ([fused("ynn_fusion", ["reduce"], 8), fused("ynn_fusion.1", ["reduce"], 0.1)], 6.5 / 8),
        ([fused("ynn_fusion", ["reduce"], 8), fused("ynn_fusion.1", ["reduce"], 0.1, 10**7)], None),
        ([fused("ynn_fusion", ["reduce"], 2)], None),
        ([fused("ynn_fusion", ["dot", "reduce"], 8)], None),
        ([fused("multiply_reduce_fusion", ["reduce"], 8)], None),
    ],
)
def test_a_librarys_slow_sums_are_told_if_its_fast_ones_lose_less(kernels, gain):
    graph = Mock(kernels=kernels, step_ns=10**7, finding=lambda *given: given[-1][1])
    assert compiled_sums.slow_sums(graph) == (gain and pytest.approx(gain))
