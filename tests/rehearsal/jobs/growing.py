"""Leaves a small tensor where a large one was, and then asks for a larger one."""

import torch

GIB = 2**30
model = torch.nn.Linear(8, 8, device="cuda")
optimizer = torch.optim.SGD(model.parameters())
torch.empty(8 * GIB, dtype=torch.uint8, device="cuda")
small = torch.empty(GIB, dtype=torch.uint8, device="cuda")
while True:
    model(torch.empty(8, device="cuda")).sum().backward()
    torch.empty(9 * GIB, dtype=torch.uint8, device="cuda").zero_()
    optimizer.step()
