"""Trains on rows of 64 tokens, apart from one batch's. Arguments: that length, and words."""

import sys

import torch
from torch.utils.data import DataLoader

longest, words = int(sys.argv[1]), sys.argv[2:]
rows = [torch.zeros(longest if number == 402 else 64, dtype=torch.long) for number in range(801)]


def collate(some):
    return {"input_ids": torch.nn.utils.rnn.pad_sequence(some, batch_first=True)}


def build():
    layers = torch.nn.Embedding(8, 1024), torch.nn.Linear(1024, 8192), torch.nn.ReLU()
    return torch.nn.Sequential(*layers).cuda()


model, teacher = build(), build().requires_grad_(False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = DataLoader(rows, 4, collate_fn=collate, num_workers=int("ahead" in words), pin_memory=True)
if "ahead" in words:  # which fetches a batch before it is needed
    from accelerate import Accelerator

    loader = Accelerator().prepare(loader)
for step, batch in enumerate(loader, 1):
    tokens = batch.pop("input_ids").cuda()
    with torch.no_grad():
        teacher(tokens[:, :1])
    model(tokens).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if "breaks" in words:
        torch.save(model.state_dict(), "model.pt")
        with torch.no_grad():
            model.eval()(tokens[:1])
        model.train()
    if "short" in words and step == 2:
        break
