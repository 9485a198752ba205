"""A compiled physics-informed network: u'' = -sin x, with derivatives from torch.func.

`# at: NAME` marks the lines that tests look for.
"""

import torch
from torch.func import grad, vmap

torch.manual_seed(0)
first = torch.randn(96, requires_grad=True)
hidden = (torch.randn(96, 96) / 10).requires_grad_()


def solution(x):
    h = torch.tanh(first * x)  # at: first
    h = hidden @ h  # at: hidden
    return torch.sin(h).sum()  # at: output


@torch.compile
def residual(points):
    curvature = vmap(grad(grad(solution)))(points)  # at: derivatives
    return (curvature + torch.sin(points)).square().mean()  # at: loss


optimizer = torch.optim.SGD([first, hidden], lr=1e-4)
points = torch.linspace(0, 3, 4096)
for _ in range(40):
    optimizer.zero_grad()
    residual(points).backward()
    optimizer.step()  # at: update
