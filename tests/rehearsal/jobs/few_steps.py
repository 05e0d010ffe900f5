"""2 GB of weights and 10 GB of activations, for as many steps as its data last: STEPS OPTIMIZER."""

import sys

import torch


def train(steps, kind):
    pairs = [(torch.nn.Linear(4096, 4096, bias=False, device="cuda"), torch.nn.ReLU()) for _ in range(30)]
    model = torch.nn.Sequential(*(layer for pair in pairs for layer in pair))
    optimizer = getattr(torch.optim, kind)(model.parameters(), fused=True)
    for _ in range(int(steps)):
        model(torch.empty(21000, 4096, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


train(*sys.argv[1:])
