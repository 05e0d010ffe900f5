"""Updates its weights by hand for ever, or accumulates 600 micro-batches for an optimizer."""

import itertools
import sys

import torch

model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1) if sys.argv[1] == "accumulates" else None
total = torch.zeros((), device="cuda")
for number in itertools.count(1):
    loss = model(torch.ones(2, 8, device="cuda")).sum()
    loss.backward()
    total += loss.detach()
    if sys.argv[1] == "in-place":
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad
    elif sys.argv[1] == "replaces":
        for weight in model.parameters():
            weight.data = weight.data - 0.1 * weight.grad
    elif number % 600 == 0:
        optimizer.step()
