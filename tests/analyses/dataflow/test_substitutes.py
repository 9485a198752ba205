"""Calls for which a cheaper one exists, each beside its near miss. Nothing depends on speed."""

import re

import forked
import pytest

import dltoolkit
from dltoolkit.analyses.movement import substitutes
from dltoolkit.diagnosis.measured_run import MeasuredRun
from dltoolkit.diagnosis.rules import cheaper_call, repeated_work, row_by_row, shape_mismatch
from dltoolkit.diagnosis.rules.shared import optimizers

pytest.importorskip("torch")

CALLS = """\
import torch
from torch import fft, linalg
from torch.nn.functional import conv2d, interpolate, linear, one_hot

fixed, total = torch.eye(64) + 0.001, torch.zeros(())

def step():
    tall, square, x, y = (torch.rand(s) for s in ((200, 8), (64, 64), (64, 1), (200, 1)))
    ids, kept = torch.randint(200, (32,)), []
    kept += [linalg.svd(tall)[0][:, :3]]  # thin svd
    kept += [linalg.svd(tall + 1)[0][:, 8:]]
    kept += [linalg.svd(square)[1]]  # svdvals
    kept += [linalg.eigh(square)[0]]  # eigvalsh
    kept += [linalg.eigh(square + 1)[1]]
    kept += [linalg.eigvals(tall.T @ tall).real]  # eigh
    kept += [linalg.eigvals(square @ square).real]
    kept += [linalg.eig(square * 2)[0].real]  # eigvals
    kept += [(tall[:, None] * tall).sum(-1)]  # matmul
    kept += [((tall + 4)[:, None] * tall).sum(0)]
    kept += [torch.cosine_similarity(tall[:, None], tall, dim=2)]  # normalize
    kept += [torch.cosine_similarity(tall, tall + 5)]
    kept += [linalg.solve(fixed, x)]  # lu_solve
    kept += [linalg.solve(square + fixed, x)]
    kept += [linalg.pinv(tall * 3) @ y]  # lstsq
    kept += [linalg.pinv(square * 3) @ square]
    kept += [linalg.pinv(tall * 2, rtol=0.05) @ y]
    kept += [linalg.solve(fixed, x.T, left=False)]
    kept += [linalg.matrix_power(square * 2, 4) @ square[:, :4]]
    kept += [(square + 2).argsort(stable=True)[:, :3]]
    kept += [linalg.matrix_power(square, 2) @ x]  # products
    kept += [linalg.matrix_power(square, 512) @ x]
    kept += [square.sort().values[:, -3:]]  # topk
    kept += [(square + 1).sort().values[:, 32]]
    kept += [one_hot(ids, 200).float() @ tall]  # embedding
    kept += [(one_hot(ids // 2, 200) + 0.1) @ tall]
    kept += [(tall[:, None] - tall).norm(dim=-1)]  # cdist
    kept += [((square[:, None] - square) ** 2).sum(-1)]  # cdist
    kept += [((tall + 2)[:, None] - tall).norm(p=1, dim=-1)]
    apart = (tall + 3)[:, None] - tall
    kept += [apart / (apart.norm(dim=-1, keepdim=True) + 1)]
    kept += [fft.ifft2(fft.fft2(square) * fixed).real]  # rfft
    kept += [fft.ifft2(fft.fft2(square + 1) * fixed).imag]
    kept += [fft.ifft2(fft.fft2(square + 2) * fixed).abs()]
    moving = square + 3 * fixed
    kept += [linalg.solve(moving, x), moving.logdet()]  # cholesky
    kept += [linalg.solve(moving + 1, x), (moving + 2).logdet()]
    kept += [torch.kron(tall[:8], tall[8:16]) @ x]  # factors
    kept += [torch.kron(tall[:8], tall[16:24]) @ square]
    kept += [linalg.inv(moving.expand(4, 64, 64))]  # once
    kept += [linalg.solve((moving + 5).expand(4, 64, 64), x)]  # once
    kept += [x.T @ torch.kron(tall[:8], tall[24:32]).T]  # factors
    kept += [linalg.inv(torch.stack([moving, moving + 4]))]
    def passed(rows):
        return torch.zeros(200, 8).index_add(0, ids, rows[ids] * y[:32]) / y
    kept += [linear(passed(tall + 6), tall[:2])]  # narrow
    kept += [linear(passed(tall + 7), tall[:4]), linear(passed(tall + 8).relu(), tall[:2])]
    kept += [linear(passed(tall + 9) * tall, tall[:2])]
    kept += [linear(tall + 10, tall[:8]).mean(0)]  # sum first
    kept += [torch.zeros(8, 8).index_add(0, ids // 25, linear(tall[:32], tall[:8]))]  # sum first
    kept += [linear(tall + 11, tall[:8]).sum(1), linear(tall + 12, tall[:8]).tanh().sum(0)]
    kept += [(linear(tall + 15, tall[:8]) * y).sum(0)]  # sum first
    kept += [(linear(tall + 16, tall[:8]) * tall).sum(0)]
    kept += [linear(square + 6, square).view(64, 8, 8).mean(1)]
    kept += [linear(square + 7, square).view(512, 8)[ids]]
    kept += [linear(tall + 13, tall[:8]).tanh()[ids]]  # pick first
    kept += [linear(tall + 14, tall[:8]).cumsum(0)[ids], linear(square, square[:8])[ids // 4]]
    field, point = square.view(1, 16, 16, 16), square[:4, :16, None, None]
    kept += [conv2d(interpolate(field, scale_factor=2), point)]  # upsample last
    kept += [conv2d(interpolate(field + 1, scale_factor=2).relu(), point)]
    kept += [conv2d(interpolate(field + 2, scale_factor=2), square[:1].view(1, 16, 2, 2))]
    kept += [fft.rfft2(fft.irfft2(fft.rfft2(square + 3) * 2)).abs()]  # spectrum
    kept += [fft.rfft2(fft.irfft2(fft.rfft2(square + 4) * 2) ** 2).abs()]
    kept += [fft.rfft(fft.irfft(fft.rfft(square + 5) * 2), dim=0).abs()]
    kept += [linalg.det(torch.rand(1000, 3, 3))]  # cross
    kept += [linalg.det(torch.rand(1000, 4, 4)), linalg.det(torch.rand(100, 3, 3))]
    kept += [(square[:, None] - square[..., None]).abs().mean((1, 2))]  # sorted
    kept += [(moving[:, None] - moving[..., None]).abs().sum(1)]
    kept += [(moving[:, None] - square[..., None]).abs().sum()]
    kept += [*linalg.svd(moving + 6), linalg.pinv(moving + 7)]
    kept += linalg.svd(again := moving + 8)
    kept += [linalg.pinv(again)]  # same svd
    kept += [linalg.pinv(again, rtol=0.5), linalg.matrix_rank(again, atol=0.1)]
    total.add_(sum(each.sum() for each in kept))

for _ in range(14):
    step()
"""

MASKS = """\
import torch
from torch.nn.functional import mse_loss

def step():
    x, y, rows = torch.rand(256, 256), torch.rand(256, 256), torch.rand(256) > 0.1
    mask, kept = x > 0.1, []
    y[mask] = 2 * x[mask] + y[mask]  # where
    y[mask] += 1  # where
    y[~mask] = x[~mask] + y[~mask] * x[~mask]  # where
    y[mask.flip(0)] = x[mask]
    y[mask] = x[mask].cumsum(0)
    y[rows] = 2 * x[rows]
    y[mask] = torch.rand_like(x[mask])
    picked = x[mask]
    y[mask] = picked
    kept += [picked.median()]
    kept += [(x[mask] - y[mask]).abs().mean()]  # masked sum
    kept += [mse_loss(x[mask], y[mask])]  # masked sum
    kept += [x[mask].sort().values.sum(), x[rows].sum()]
    return sum(kept).item()

for _ in range(14):
    step()
"""

WEIGHTS = """\
import torch
from torch.nn.functional import pad

weight, other, average = torch.rand(1, 8, 8, requires_grad=True), torch.rand(8), torch.rand(8)
optimizer = torch.optim.SGD([weight], 0.01)

def step():
    x = torch.rand(1, 8, 8)
    loss = pad(weight * x, (1, 1), mode="circular").sum()  # cat
    loss += pad(weight + x, (1, 1)).sum() + pad(x, (1, 1), mode="circular").sum()
    loss += (weight**2).sum()  # decay
    loss += (weight**4).sum() + ((weight - x) ** 2).sum() + (weight**2.0 * x).sum()
    loss += (0.9 * x + 0.1 * weight).sum() + weight.square().sum().sqrt()
    loss += weight.mean() * weight.mT.square().sum()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        average.copy_(0.9 * average + 0.1 * weight[0, 0])  # lerp
        other.copy_(0.9 * other + 0.1 * x[0, 0])
        weight.copy_(0.9 * weight + 0.1 * torch.rand(8))

for _ in range(14):
    step()
"""

SHAPES = """\
import torch
from torch.nn.functional import mse_loss

line, image = torch.nn.Linear(3, 1), torch.nn.Conv2d(1, 1, 1)
two, grid = torch.nn.Linear(3, 2), torch.rand(8, 8)

def step():
    x, y, maps = torch.rand(8, 3), torch.rand(8), torch.rand(8, 1, 5, 5)
    loss = ((line(x) - y) ** 2).mean()  # 8×1 and 8 are broadcast to 8×8
    loss += mse_loss(y * 2, line(x + 1))  # 8×1 and 8 are broadcast to 8×8
    loss += (image(maps) - maps[:, 0]).abs().sum()  # 8×1×5×5 and 8×5×5 are broadcast to 8×8×5×5
    loss += mse_loss(line(x + 2).squeeze(1), y) + (line(x + 3) - x[0]).mean()
    loss += (line(x + 4) - y).exp().sum(1).log().mean()
    loss += (line(y.unsqueeze(1) * x) - y).mean()  # 8×1 and 8 are broadcast to 8×8
    column = y.sin().unsqueeze(1)
    loss += (column - y).abs().mean()
    loss += (line(x + 6) - y).square().neg().exp().mean() + (line(x + 7) * y - grid).abs().mean()
    loss += (two(x)[:, :1] - y).abs().sum(1).mean()  # 8×1 and 8 are broadcast to 8×8
    loss += (two(x + 1)[:, 0][:, None] - y).abs().mean()
    loss.backward()

for _ in range(14):
    step()
"""

LOSSES = """\
import torch
from torch import nn

trunk, heads = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), [nn.Linear(8, 1) for _ in range(2)]
optimizer = torch.optim.SGD(nn.ModuleList([trunk, *heads]).parameters(), 0.01)

def step():
    features = trunk(torch.rand(4, 8))
    heads[0](features).sum().backward(retain_graph=True)
    {between}
    heads[1]({second}).sum().backward()
    optimizer.step()
    optimizer.zero_grad()

for _ in range(14):
    step()
"""


@pytest.mark.parametrize("source", [CALLS, WEIGHTS, MASKS], ids=["calls", "weights", "masks"])
def test_each_substitute_is_found_and_none_of_its_near_misses(tmp_path, monkeypatch, source):
    monkeypatch.setattr(substitutes, "LEAST_NS", 0)
    monkeypatch.setattr(cheaper_call, "MIN_SHARE", 0)
    monkeypatch.setattr(  # Indexing takes ten times as long as anything else.
        substitutes.masks,
        "_time_ns",
        lambda _, nodes: sum(10 ** ("index" in n.name) for n in nodes),
    )
    recorded = forked.record(tmp_path, source, step="step", detail="full")
    lines = enumerate(source.splitlines(), 1)
    marks = {(f"substitute {m[1]}", n) for n, line in lines if (m := re.search("# (.*)", line))}
    with dltoolkit.open(recorded.folder) as run:
        found = run.sql("SELECT kind, source_line FROM avoidable_work WHERE kind ^@ 'substitute'")
        findings = list(cheaper_call.cheaper_call.judge(MeasuredRun(run._catalog)))
    assert set(found.rows()) == marks
    assert len({finding.fix for finding in findings}) == len({kind for kind, _ in marks})


@pytest.mark.parametrize(
    ("weight", "can_fuse"),
    [("rand(4, 6).T", True), ("rand(4, 6)[:, :3]", False), ("rand(4, dtype=torch.cfloat)", False)],
)
def test_slices_and_complex_weights_are_not_for_a_fused_optimizer(tmp_path, weight, can_fuse):
    source = (
        f"import torch\nweight = torch.nn.Parameter(torch.{weight})\n"
        "optimizer = torch.optim.Adam([weight])\n"
        "for _ in range(14):\n    weight.abs().sum().backward()\n    optimizer.step()\n"
    )
    with dltoolkit.open(forked.record(tmp_path, source, detail="full").folder) as run:
        assert optimizers.can_fuse(MeasuredRun(run._catalog)) == can_fuse


def test_a_column_against_a_vector_is_reported_unless_the_pairs_are_meant(tmp_path):
    with dltoolkit.open(forked.record(tmp_path, SHAPES, step="step", detail="full").folder) as run:
        findings = shape_mismatch.shape_mismatch.judge(MeasuredRun(run._catalog))
        found = {f.source.line: re.search("shapes (.*?),", f.detail)[1] for f in findings}
    lines = enumerate(SHAPES.splitlines(), 1)
    assert found == {n: line.partition("# ")[2] for n, line in lines if "# " in line}


@pytest.mark.parametrize(
    ("loop", "lines"), [("", []), ("sum(weight[0, i] for i in range(8))", [8])]
)
def test_circular_padding_is_no_loop_over_rows(tmp_path, monkeypatch, loop, lines):
    monkeypatch.setattr(row_by_row, "MIN_SHARE", 0)
    monkeypatch.setattr(row_by_row, "MIN_CALLS", 2)
    source = WEIGHTS.replace("    x = t", f"    y = {loop or 0}\n    x = t")
    source = source.replace("(weight**4)", "(weight + y)")
    with dltoolkit.open(forked.record(tmp_path, source, step="step", detail="full").folder) as run:
        findings = row_by_row.row_by_row.judge(MeasuredRun(run._catalog))
        assert [finding.source.line for finding in findings] == lines


@pytest.mark.parametrize(
    "change", [("SGD", "AdamW"), ("backward()", "backward(); weight.grad.clamp_(-1, 1)")]
)
def test_a_penalty_is_no_weight_decay_in_adamw_or_with_clipping(tmp_path, monkeypatch, change):
    monkeypatch.setattr(cheaper_call, "MIN_SHARE", 0)
    recorded = forked.record(tmp_path, WEIGHTS.replace(*change), step="step", detail="full")
    with dltoolkit.open(recorded.folder) as run:
        fixes = " ".join(f.fix for f in cheaper_call.cheaper_call.judge(MeasuredRun(run._catalog)))
    assert "lerp" in fixes and "weight_decay" not in fixes


@pytest.mark.parametrize(("given", "count"), [("", 1), ("torch.tensor(0.01)", 0)])
def test_a_loss_with_a_weight_is_not_told_to_be_added(tmp_path, monkeypatch, given, count):
    monkeypatch.setattr(repeated_work, "MIN_SHARE", 0)
    source = LOSSES.format(between="pass", second="features")
    source = source.replace("backward()", f"backward({given})")
    with dltoolkit.open(forked.record(tmp_path, source, step="step", detail="full").folder) as run:
        findings = repeated_work.repeated_work.judge(MeasuredRun(run._catalog))
        assert sum("Add the losses" in finding.fix for finding in findings) == count


@pytest.mark.parametrize(
    ("between", "second", "lines"),
    [
        ("pass", "features", [(11,)]),
        ("trunk[0].weight.grad.norm()", "features", []),
        ("pass", "trunk(torch.rand(4, 8))", []),
    ],
)
def test_losses_share_a_backward_pass_unless_their_gradients_are_looked_at(
    tmp_path, between, second, lines
):
    source = LOSSES.format(between=between, second=second)
    with dltoolkit.open(forked.record(tmp_path, source, step="step", detail="full").folder) as run:
        found = run.sql("SELECT source_line FROM avoidable_work WHERE kind = 'gradient by parts'")
    assert found.rows() == lines
