"""A compiled CNN in training. `# at: NAME` marks the lines that tests look for."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.body = nn.Conv2d(16, 16, 3, padding=1)
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        x = self.stem(x)  # at: stem
        x = torch.relu(x)  # at: relu
        x = self.body(x)  # at: body
        x = torch.tanh(x).mean((2, 3))  # at: pool
        return self.head(x)  # at: head


torch.manual_seed(0)
model = Net()
compiled = torch.compile(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
images, labels = torch.randn(16, 3, 48, 48), torch.randint(10, (16,))
for _ in range(40):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(compiled(images), labels)  # at: loss
    loss.backward()
    optimizer.step()  # at: update
