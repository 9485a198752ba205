"""A compiled transformer block in training. `# at: NAME` marks the lines that tests look for."""

import torch
from torch import nn

WIDTH, HEADS = 64, 4


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x):
        qkv = self.qkv(x).unflatten(-1, (3, HEADS, -1))  # at: qkv
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-1, -2)  # at: scores
        weights = scores.softmax(-1)  # at: softmax
        return (weights @ v).transpose(1, 2).flatten(2)  # at: mix


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attn = Attention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 128), nn.GELU(), nn.Linear(128, WIDTH))

    def forward(self, x):
        h = self.norm(x)  # at: norm
        x = x + self.attn(h)
        return x + self.mlp(x)  # at: mlp


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Block()])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x.square().mean()  # at: loss


torch.manual_seed(0)
model = Transformer()
compiled = torch.compile(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch = torch.randn(16, 128, WIDTH)
for _ in range(40):
    optimizer.zero_grad()
    compiled(batch).backward()
    optimizer.step()  # at: update
