"""Three loops that discard their last result. Only the simulation has another purpose."""

import sys

import torch

torch.manual_seed(0)
field, large = torch.randn(32, 32), torch.randn(512, 512)


def benchmark():
    field.mul_(0.5)
    return (field @ field).sum()


def simulation():
    field.lerp_(field.roll(1), 0.1)
    return (field @ field).sum()


def annealed_benchmark():
    large[:64].tanh_()
    return (large @ large).sum()


def step():
    return globals()[sys.argv[1]]()


for _ in range(13):
    step()
