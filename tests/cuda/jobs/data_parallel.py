"""An ordinary loop on two ranks, with something wrong on rank 1: ddp|fsdp2 SCENARIO STEPS."""

import ctypes
import os
import sys

import torch
import torch.distributed as dist
import workload
from torch.distributed.fsdp import fully_shard
from workload import RANK

from tests.cuda.sizes import GATHERED_BYTES, GATHERS_A_STEP

ILLEGAL_ADDRESS = 700
framework, scenario, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])


def gather_and_free():
    """The allocator can reuse each block at once, unless something has recorded another stream on it."""
    for _ in range(GATHERS_A_STEP):
        whole = torch.empty(2, GATHERED_BYTES // 2, device="cuda", dtype=torch.uint8)
        dist.all_gather_single(whole, whole[RANK : RANK + 1], async_op=True).wait()
        del whole


def go_wrong(step):
    if scenario == "slow_gpu" and step == 0:
        workload.standin.standin_slow(ctypes.c_double(1.5))
    elif scenario == "stuck_gpu" and step == steps - 5:
        workload.occupy_gpu(14)
    elif scenario == "cuda_error" and step == steps - 5:
        workload.standin.standin_break(ILLEGAL_ADDRESS)


os.environ["TORCH_NCCL_RETHROW_CUDA_ERRORS"] = "0"  # or the watchdog may abort before Python sees an error
workload.join_ranks()
model = workload.make_model()
if framework == "fsdp2":
    for part in (*model, model):
        fully_shard(part)
else:
    model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[RANK])
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
tokens = workload.make_tokens()
for step in range(steps):
    if RANK == 1:
        go_wrong(step)
    loss = model(tokens).sum()
    if scenario == "gathers":
        gather_and_free()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if RANK == 0 and scenario != "gathers":
        loss.item()  # as for a log line: so the healthy rank's host blocks first, while its peer's runs ahead
workload.report()
