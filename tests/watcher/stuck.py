"""An unchanged DDP job whose last rank stops at step 40: it sleeps, holds the GIL, or loses its loss."""

import ctypes
import sys
import time

import torch
import torch.distributed as dist


def read_shard():
    print("stuck", file=sys.stderr, flush=True)
    time.sleep(10**6) if sys.argv[1] == "sleeps" else ctypes.PyDLL(None).sleep(10**6)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(10**6):
    is_hit = step >= 40 and dist.get_rank() == dist.get_world_size() - 1
    if is_hit and sys.argv[1] != "diverges":
        read_shard()
    (model(torch.randn(8, 64)).sum() * (float("nan") if is_hit else 1)).backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(0.02)
