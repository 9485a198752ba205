"""An image classifier in training. A comment names the operators that its line must have."""

import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(3, 16, 3), nn.Conv2d(16, 32, 3)])
        self.norms = nn.ModuleList([nn.BatchNorm2d(16), nn.BatchNorm2d(32)])
        self.head = nn.Linear(32, 10)

    def forward(self, x):
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = conv(x)  # ops: aten::convolution aten::convolution_backward
            x = norm(x)  # ops: aten::native_batch_norm aten::native_batch_norm_backward
            x = torch.relu(x)  # ops: aten::relu aten::threshold_backward
            x = functional.max_pool2d(x, 2)  # ops: aten::max_pool2d_with_indices_backward
        return self.head(x.mean(dim=(2, 3)))  # ops: aten::addmm aten::mm


def train(model, loader):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for images, labels in loader:  # ops: aten::stack
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(images), labels)  # ops: aten::nll_loss_backward
        loss.backward()
        optimizer.step()  # ops: aten::mul_
    return loss


if __name__ == "__main__":
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(256, 3, 32, 32), torch.randint(10, (256,)))
    net = torch.compile(Net()) if "--compile" in sys.argv else Net()
    print(train(net, DataLoader(data, batch_size=16)).item().hex())
