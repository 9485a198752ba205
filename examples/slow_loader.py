"""Train on weather fields that are smoothed anew each time they are read.

python examples/slow_loader.py FILE [--fixed]. The fix smooths them once, before training.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from profiled import record
from torch import nn
from torch.utils.data import DataLoader

FIXED = "--fixed" in sys.argv
SIZE = 256


def smooth(field: np.ndarray) -> torch.Tensor:
    spectrum = np.fft.rfft2(field)[:32, :17]
    return torch.from_numpy(np.fft.irfft2(spectrum)).float().flatten()


class Fields:
    def __init__(self) -> None:
        self.raw = np.random.default_rng(0).normal(size=(192, SIZE, SIZE))
        self.ready = [smooth(field) for field in self.raw] if FIXED else []

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.ready[index] if FIXED else smooth(self.raw[index])


model = nn.Sequential(nn.Linear(1024, 2048), nn.GELU(), nn.Linear(2048, 1024))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
batches = iter(DataLoader(Fields(), batch_size=32))


def train_step() -> None:
    fields = next(batches)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(fields), fields).backward()
    optimizer.step()


record(train_step, Path(sys.argv[1]))
