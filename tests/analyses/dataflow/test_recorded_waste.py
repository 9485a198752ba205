"""Real programs: planted waste, its fix, and the near misses.

What depends on times is judged on committed recordings. The rest is recorded here.
"""

import forked
import numpy as np
import pytest
from recorded_runs import recorded_run
from support import analyze, planted_line, select

import dltoolkit
from dltoolkit.diagnosis.rules.shared import movement

PLANTED = ["unused_tensor", "redundant_cast", "layout_conversion"]
RULES = {
    "unused-tensor",
    "redundant-cast",
    "layout-conversion",
    "device-round-trip",
    "fusion-opportunity",
}


def findings(folder):
    with dltoolkit.open(folder) as run:
        found = [f for f in run.analyze().findings if f.rule in RULES]
    return [(f.rule, f.source.line, f.source.exact) for f in found]


def waste(folder):
    """Each kind and function, however little it costs."""
    query = "SELECT DISTINCT kind, source_function FROM avoidable_work WHERE kind NOT LIKE '%chain'"
    return set(select(folder, query))


@pytest.mark.parametrize("name", PLANTED)
def test_planted_waste_is_found_at_its_line(name):
    found, line = analyze(recorded_run(name)).findings, planted_line(name)
    at_line = [f.rule for f in found if f.source and f.source.exact and f.source.line == line]
    assert at_line[:1] == [name.replace("_", "-")]
    assert "structured-product" not in at_line  # It is moot for a product that nothing reads.
    assert sum(f.rule in RULES for f in found) == 1


@pytest.mark.parametrize("name", [*PLANTED, "jax_op_by_op"])
def test_the_fixed_form_wastes_nothing(name):
    assert select(recorded_run(f"{name}-fixed"), "FROM avoidable_work") == []


def test_a_formula_is_one_chain():
    folder = recorded_run("fusion_opportunity")
    assert findings(folder) == [("fusion-opportunity", planted_line("fusion_opportunity"), True)]
    # Twelve results are written. Eight operators read two grids and four read one; fused, two
    # grids are read and one is written. The four Python numbers count for a few bytes.
    ((calls, avoided),) = select(folder, "SELECT calls_per_step, avoided_bytes FROM fusion_chains")
    assert (calls, avoided) == (12, pytest.approx((12 + 20 - 3) * 4 * 1024**2, abs=100))


@pytest.fixture
def any_share(monkeypatch):
    """In a live recording, only the program then decides what is reported, and no time does."""
    report = movement.report

    def without_least(run, rows, describe, min_share=None, edits=None):
        return report(run, rows, describe, 1e-9, edits or {})

    monkeypatch.setattr(movement, "report", without_least)


@pytest.mark.usefixtures("any_share")
@pytest.mark.parametrize(
    ("package", "fixes"), [("torch", ["Put these lines in a function"]), ("gpytorch", [])]
)
def test_neither_the_loop_of_steps_nor_gpytorch_is_told_to_be_compiled(tmp_path, package, fixes):
    pytest.importorskip("torch")
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/kernels.py").write_text(
        f"__name__ = '{package}'\n"
        "def react(u, v): return u + 0.1 * (0.04 * (1 - u) - u * v * v + (v - u) * (v + u))"
    )
    source = """
        import sys, torch
        sys.path.append("site-packages")
        from kernels import react
        def run(u, v):
            for _ in range(15):
                react(u, v)
                optimizer.step()
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        run(torch.rand(1024, 1024), torch.rand(1024, 1024))
        """
    report = analyze(forked.record(tmp_path, source, detail="full").folder)
    found = [each.fix for each in report.findings if each.rule == "fusion-opportunity"]
    assert [fix.partition(",")[0] for fix in found] == fixes


@pytest.mark.usefixtures("any_share")
@pytest.mark.parametrize(
    ("use", "is_unused"), [("total += energy(x).data", False), ("energy(x)", True)]
)
def test_a_number_that_is_read_through_data_is_not_unused(tmp_path, use, is_unused):
    pytest.importorskip("torch")
    source = f"""
        import torch
        def energy(x): return x.cosh().log().sum()
        x, total = torch.rand(1 << 20, dtype=torch.float64), torch.zeros(1, dtype=torch.float64)
        optimizer = torch.optim.SGD([x])
        for _ in range(15):
            {use}
            x = x.sin()
            optimizer.step()
        """
    report = analyze(forked.record(tmp_path, source, detail="full").folder)
    assert any(each.rule == "unused-tensor" for each in report.findings) == is_unused


def test_jax_outside_jit_is_one_chain():
    line = planted_line("jax_op_by_op")
    assert findings(recorded_run("jax_op_by_op")) == [("fusion-opportunity", line, True)]


def test_each_kind_and_its_near_misses(torch, record, monkeypatch):
    """Every function is named for what must be found in it."""
    monkeypatch.setattr("dltoolkit.analyses.movement.unused.MAX_SHARE", 1)  # A share of time.
    x, table = torch.randn(48, 32), torch.randn(48, 32, dtype=torch.float64)
    changing, cube, kept = table.clone(), torch.randn(4, 6, 8), []

    array = np.zeros(1000)
    shared = torch.from_numpy(array)

    def cast_undone():
        return (x + 1).double().view(-1).float()

    def cast_repeated():
        return table.float()

    def layout_needless():
        return (x + 1).T.contiguous() @ x

    def layout_undone():
        return (cube + 1).permute(2, 0, 1).contiguous().relu().permute(1, 2, 0).contiguous()

    def layout_repeated():
        return x.T.reshape(-1)

    def unused():
        (x @ x.T).sum()

    def quantizes():
        return (x + 1).half().float()

    def computes_in_double():
        return (x + 1).double().cumsum(0).float()

    def casts_what_changes():
        changing.add_(1)
        return changing.float()

    def casts_what_numpy_changes():
        array[-1] += 1
        return shared.float()

    def changes_the_cast():
        return table[1:].float().mul_(2)

    def merges_heads():
        return (cube + 1).transpose(0, 1).contiguous().view(6, 32) @ x.T

    def reorders_twice():
        return (cube + 1).permute(2, 0, 1).contiguous().permute(2, 0, 1).contiguous()

    def keeps_history():
        kept.append(x * 3)

    def goes_to_numpy():
        (x * 4).numpy().sum()
        (x * 5).tolist()

    def makes_from_a_list():
        return torch.tensor([1.0, 2.0]) * 7

    def reads_a_view():
        return (x * 6)[0]

    guilty = [cast_undone, cast_repeated, layout_needless, layout_undone, layout_repeated, unused]
    innocent = [quantizes, computes_in_double, casts_what_changes, changes_the_cast, merges_heads]
    innocent += [reorders_twice, keeps_history, goes_to_numpy, makes_from_a_list, reads_a_view]
    innocent += [casts_what_numpy_changes]

    def step():
        for function in guilty + innocent:
            if (result := function()) is not None:
                result.numpy()

    expected = {(f.__name__.replace("_", " "), f.__name__) for f in guilty}
    assert waste(record(step)) == expected


@pytest.mark.parametrize(
    ("loop", "expected"),
    [("benchmark", set()), ("annealed_benchmark", set()), ("simulation", {"unused"})],
)
def test_a_last_result_is_unused_only_beside_a_state(loop, expected):
    assert waste(recorded_run(f"last_result-{loop}")) == {(kind, loop) for kind in expected}


def test_training_with_autocast_and_checkpoints_wastes_nothing(torch, record):
    from torch.utils.checkpoint import checkpoint

    nn = torch.nn
    stem = nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.ReLU(inplace=True))
    block = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 16))
    optimizer = torch.optim.SGD([*stem.parameters(), *block.parameters()], lr=0.01)
    x = torch.randn(2, 4, 16)

    def step():
        h = checkpoint(block, stem(x), use_reentrant=False)
        h = checkpoint(block, h, use_reentrant=True)
        with torch.autocast("cpu"):
            loss = (block(h) + block(-h)).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    assert waste(record(step)) == set()


def test_chains_end_where_results_are_needed(torch, record):
    x, size = torch.randn(64, 64), 64 * 64 * 4

    def whole():
        return (x + x).relu().neg()

    def reused():
        h = (x + x).relu()
        return h.neg(), h

    def interrupted():
        h = x.neg()
        return (h @ x) + h

    def step():
        torch.stack([whole(), *reused(), interrupted()])

    folder = record(step)
    assert select(folder, "SELECT source_function, avoided_bytes FROM fusion_chains") == [
        ("whole", 4 * size),
        ("reused", 3 * size),
    ]
    assert findings(folder) == []


def test_timed_operators_get_their_shapes_and_their_nodes(torch, record):
    weight, sizes = torch.randn(8, 16), iter(range(1, 99))

    def step():
        torch.nn.functional.linear(torch.ones(4, 16), weight)
        torch.ones(next(sizes)).cos()

    with dltoolkit.open(record(step)) as run:
        shapes = "SELECT DISTINCT input_dims, flops FROM ops WHERE name = '{}'"
        assert run.sql(shapes.format("aten::mm")).rows() == [("[[4,16],[16,8]]", 2 * 4 * 16 * 8)]
        assert run.sql(shapes.format("aten::cos")).rows() == [(None, None)]
        linked = """SELECT n.step, count(DISTINCT o.step), bool_and(n.name = o.name),
            any_value(time_ns) = median(o.dur_ns) FROM dataflow_nodes n
            JOIN dataflow_calls c USING (node_id) JOIN ops o ON o.event_id = c.event_id
            WHERE n.name = 'aten::mm' GROUP BY n.step"""
        assert [row[1:] for row in run.sql(linked).rows()] == [(3, True, True)] * 2
