"""Trains to step 60, and saves at every tenth. The first time, its last rank stops for ever at step 35."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer, saved, done = torch.optim.Adam(model.parameters()), Path(f"{os.environ['SLURM_JOB_ID']}.pt"), 0
if saved.exists():
    done, weights, state = torch.load(saved)
    model.load_state_dict(weights), optimizer.load_state_dict(state)
for step in range(done + 1, 61):
    if step == 35 and not done and dist.get_rank() == 1:
        time.sleep(10**6)
    model(torch.randn(4, 8)).sum().backward()
    optimizer.step()
    time.sleep(0.05)
    if step % 10 == 0 and dist.get_rank() == 0:
        torch.save((step, model.state_dict(), optimizer.state_dict()), saved)
dist.destroy_process_group()
