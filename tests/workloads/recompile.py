"""Every step has a new batch size and compiles again. Fix: dynamic shapes."""

import sys

import torch

FIXED = "--fixed" in sys.argv
weight = torch.randn(256, 256)


def layer(x):  # reported
    return torch.tanh(x @ weight).sum()


# aot_eager keeps each compile short.
if FIXED:
    compiled = torch.compile(layer, backend="aot_eager", dynamic=True)
else:
    compiled = torch.compile(layer, backend="aot_eager", dynamic=False)  # planted


def step(size):
    return compiled(torch.randn(size, 256))


for size in range(2048, 2072):
    step(size)
