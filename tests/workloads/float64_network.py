"""A whole network is trained in double precision. Fix: float32."""

import torch

torch.manual_seed(0)
model = torch.nn.Linear(256, 256).double()
x = torch.rand(512, 256, dtype=torch.float64)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)


def step():
    model(x).square().mean().backward()
    optimizer.step()


for _ in range(13):
    step()
