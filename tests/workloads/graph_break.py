"""A branch on a tensor value splits one fused kernel in two. Fix: torch.where."""

import sys

import torch

FIXED = "--fixed" in sys.argv
x, weights = torch.randn(2048, 1024), torch.rand(16)


@torch.compile
def energy(x, weights):
    h = x * x + 2 * x
    if FIXED:
        h = torch.where(weights.sum() > 0, h * 0.5, h)
    elif weights.sum() > 0:  # planted
        h = h * 0.5
    return (h * x).sum()


def step():
    return energy(x, weights)


for _ in range(24):
    step()
