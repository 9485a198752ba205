"""A physics-informed network for u'' = -sin(x). A comment names the operators of its line."""

import torch
from torch import nn


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(1, 64)
        self.second = nn.Linear(64, 64)
        self.last = nn.Linear(64, 1)

    def forward(self, x):
        h = self.first(x)
        h = torch.tanh(h)  # ops: aten::tanh aten::tanh_backward TanhBackwardBackward0
        h = self.second(h)
        h = torch.sigmoid(h)  # ops: aten::sigmoid aten::sigmoid_backward SigmoidBackwardBackward0
        return self.last(h)


def derivative(y, x):
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


torch.manual_seed(0)
field = Field()
optimizer = torch.optim.Adam(field.parameters())
for _ in range(16):
    x = torch.rand(1024, 1, requires_grad=True)  # ops: aten::rand
    curvature = derivative(derivative(field(x), x), x)
    residual = curvature + torch.sin(x)  # ops: aten::sin aten::cos
    loss = residual.square().mean()  # ops: aten::mean MeanBackward0 PowBackward0
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # ops: aten::addcdiv_
print(loss.item().hex())
