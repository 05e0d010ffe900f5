"""Leaves 2 GB of an H100: MORE_GROUPS [all-to-all]."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("nccl")
groups = [dist.group.WORLD, *(dist.new_group() for _ in range(int(sys.argv[1])))]
unused = dist.new_group()
model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
held = torch.empty(83_400_000_000, dtype=torch.uint8, device="cuda")
while True:
    batch = torch.zeros(8, 8, device="cuda")
    if "all-to-all" in sys.argv:
        dist.all_to_all_single(torch.empty_like(batch), batch)
    for group in groups:
        dist.all_reduce(batch, group=group)
    model(batch).sum().backward()
    optimizer.step()
