"""A Python loop runs thousands of tiny operators. Fix: one vectorised expression."""

import sys

import torch

FIXED = "--fixed" in sys.argv
points, centre = torch.randn(300 if "--few" in sys.argv else 1000, 3), torch.randn(3)


def step():
    if FIXED:
        return (points - centre).square().sum(dim=1)
    return torch.stack([(p - centre).square().sum() for p in points])  # planted


for _ in range(13):
    step()
