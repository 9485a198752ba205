"""A small language model in training. A comment names the operators that its line must have."""

import sys

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, WORDS = 128, 4, 256


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attn = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        h = self.norm(x)  # ops: aten::native_layer_norm aten::native_layer_norm_backward
        x = x + self.attn(h, h, h)[0]  # ops: aten::bmm aten::_softmax_backward_data
        h = self.up(x)
        h = functional.gelu(h)  # ops: aten::gelu aten::gelu_backward
        return x + self.down(h)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(4))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.encoder = Encoder()
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, words):
        x = self.embed(words)  # ops: aten::embedding aten::embedding_dense_backward
        return self.head(self.encoder(x))


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.AdamW(model.parameters())
if "--compile" in sys.argv:
    model = torch.compile(model)
for _ in range(13):
    words = torch.randint(WORDS, (4, 64))  # ops: aten::randint
    scores = model(words).flatten(0, 1)
    loss = functional.cross_entropy(scores, words.flatten())  # ops: aten::nll_loss_backward
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # ops: aten::addcdiv_
print(loss.item().hex())
