"""Each sample waits for slow storage in the training process. Fix: keep samples in memory."""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv


class Samples(Dataset):
    data = torch.randn(1024, 512)

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        if not FIXED:
            time.sleep(0.001)  # planted
        return self.data[index]


model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512))


def step(batch):
    model.zero_grad()
    model(batch).square().mean().backward()


for batch in DataLoader(Samples(), batch_size=64):
    step(batch)
