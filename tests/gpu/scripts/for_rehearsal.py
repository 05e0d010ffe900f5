"""A small transformer's three steps, which print the peaks that a rehearsal should give."""

import json

import torch
from torch import nn

layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
layers = nn.TransformerEncoder(layer, 8, enable_nested_tensor=False)
model = nn.Sequential(nn.Embedding(32000, 1024), layers, nn.Linear(1024, 32000)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
torch.cuda.reset_peak_memory_stats()
for _ in range(3):
    tokens = torch.randint(32000, (8, 1024), device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
peaks = {"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
print(json.dumps({"gpu": torch.cuda.get_device_name(), **peaks}))
