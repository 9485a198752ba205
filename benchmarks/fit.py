"""How well one recording predicts the peak of memory after a change.

Each model is recorded on the CPU at one batch size and at four times that, and some also with the
change that `memory_savings` prices. Run: python benchmarks/fit.py [MODEL...]
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import forked  # type: ignore[import-not-found]

import dltoolkit

FACTOR = 4
TOLERANCE = 0.10

SCRIPT = """
import torch, torch.nn as nn, torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
B, CHANGE = {batch}, {change!r}

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(64), nn.Linear(64, 192)
        self.mlp = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))
    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        if CHANGE == "fused attention":
            mixed = F.scaled_dot_product_attention(q, k, v)
        else:
            mixed = (q @ k.transpose(-1, -2) / 4).softmax(-1) @ v
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.mlp(x)

class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(300, 64), nn.Linear(64, 300)
        self.layers = nn.ModuleList(Block() for _ in range(4))
    def forward(self, x):
        x = self.embed(x)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if CHANGE == "checkpointing" else layer(x)
        return self.head(x)

class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRU(32, 128, batch_first=True), nn.Linear(128, 1)
    def forward(self, x):
        return self.head(self.cell(x)[0])

class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.lift = nn.Conv2d(3, 16, 1)
        self.modes = nn.Parameter(torch.randn(16, 48, 25))
    def forward(self, x):
        x = self.lift(x)
        return F.gelu(x + torch.fft.irfft2(torch.fft.rfft2(x) * self.modes))

def dense(*sizes, act=nn.ReLU):
    return nn.Sequential(*(m for a, b in zip(sizes, sizes[1:]) for m in (nn.Linear(a, b), act())))

def conv(a, b):
    return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU())

def squares(x):
    return model(x).square().mean()

def residual(x):
    (slope,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
    return slope.square().mean()

def mixed(x):
    with torch.autocast("cpu", torch.bfloat16):
        return model(x).float().square().mean()

model, optimizer, draw, loss_of = {parts}
optimizer = optimizer(model.parameters(), lr=1e-4)
pieces = 2 if CHANGE == "accumulation" else 1
for step in range(12):
    optimizer.zero_grad()
    for _ in range(pieces):
        loss_of(draw(B // pieces)).backward()
    optimizer.step()
"""

ADAM, SGD = "torch.optim.Adam", "torch.optim.SGD"
IMAGES = "lambda n: torch.randn(n, 3, 48, 48)"
# name: (batch; the model, its optimizer, its input and its loss)
MODELS = {
    "perceptron": (
        256,
        f"dense(256, 512, 512, 10), {ADAM}, lambda n: torch.randn(n, 256), squares",
    ),
    "wide": (192, f"dense(64, 1024, 1024, 8), {ADAM}, lambda n: torch.randn(n, 64), squares"),
    "convolution": (4, f"nn.Sequential(conv(3, 16), conv(16, 32)), {SGD}, {IMAGES}, squares"),
    "transformer": (4, f"Language(), {ADAM}, lambda n: torch.randint(300, (n, 128)), squares"),
    "recurrent": (32, f"Recurrent(), {ADAM}, lambda n: torch.randn(n, 12, 32), squares"),
    "fourier": (4, f"Spectral(), {ADAM}, {IMAGES}, squares"),
    "physics": (
        1000,
        f"dense(2, 64, 64, 1, act=nn.Tanh), {ADAM}, lambda n: torch.rand(n, 2), residual",
    ),
    "autocast": (128, f"dense(96, 256, 256, 8), {SGD}, lambda n: torch.randn(n, 96), mixed"),
}
CHANGES = {"transformer": ("checkpointing", "fused attention", "accumulation")}


def recorded(home: Path, name: str, factor: int = 1, change: str = "") -> dltoolkit.Run:
    batch, parts = MODELS[name]
    folder = home / f"{name}-{factor}-{change}"
    folder.mkdir()
    script = SCRIPT.format(batch=batch * factor, change=change, parts=parts)
    done = forked.record(folder, script, detail="full", steps=2)
    if done.returncode:
        raise SystemExit(done.stderr)
    return dltoolkit.open(done.folder)


def real_peak(run: dltoolkit.Run) -> int:
    with run:
        return int(run.sql("SELECT max(total_bytes) FROM memory_peaks").item())


def main() -> int:
    print(f"{'model':<12} {'change':<16} {'now, MB':>8} {'predicted':>10} {'real':>8} {'error':>7}")
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        for name in sys.argv[1:] or MODELS:
            run = recorded(home, name)
            cases = {
                f"{FACTOR} x batch": (run.whatif(scale_batch=FACTOR).peak_bytes or 0, FACTOR, "")
            }
            select = "SELECT change, peak_bytes - saving_bytes FROM memory_savings"
            after = dict(run.sql(select).rows())
            cases |= {change: (after[change], 1, change) for change in CHANGES.get(name, ())}
            now = real_peak(run)
            for label, (predicted, factor, change) in cases.items():
                real = real_peak(recorded(home, name, factor, change))
                errors += [] if change else [abs(predicted / real - 1)]
                print(
                    f"{name:<12} {label:<16} {now / 1e6:8.2f} {predicted / 1e6:10.2f} "
                    f"{real / 1e6:8.2f} {predicted / real - 1:+7.1%}",
                    flush=True,
                )
    return int(max(errors) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
