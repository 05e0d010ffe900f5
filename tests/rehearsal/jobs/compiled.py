"""A layer and a chain of eight sines. Eager PyTorch keeps each one's input, and Inductor fuses them."""

import os
import sys

import torch

os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = sys.argv[1]


class Sines(torch.nn.Linear):
    def forward(self, values):
        values = super().forward(values)
        for _ in range(8):
            values = values.sin()
        return values


model = torch.compile(Sines(1024, 1024, device="cuda"))
optimizer = torch.optim.SGD(model.parameters())
while True:
    model(torch.empty(2**18, 1024, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
