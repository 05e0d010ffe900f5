"""A two-rank job with a delay in each phase, and more of one on rank 1. It prints the bytes it must move."""

import sys
import time

import torch
import torch.distributed as dist
from torch.distributed import fsdp
from torch.distributed._functional_collectives import all_reduce

from tests.support.toy_model import Model, Optimizer, loader, pause, report

STEPS, DELAY, LATE = 5, 0.2, 0.2
kind = sys.argv[1]
dist.init_process_group("gloo")
rank = dist.get_rank()


def act(phase):
    pause(phase, DELAY + LATE * (rank == 1 and phase == "backward"))


def direct_calls():
    def floats(count):
        return torch.ones(count)

    dist.all_reduce(floats(10), async_op=True).wait()
    torch.compile(lambda x: all_reduce(x, "sum", dist.group.WORLD) + 1, backend="aot_eager", fullgraph=True)(
        floats(5)
    )
    dist.all_gather([floats(3), floats(3)], floats(3))
    dist.reduce_scatter_tensor(floats(4), floats(8))
    dist.broadcast(floats(7), 0)
    dist.all_to_all_single(floats(12), floats(12))
    dist.gather(floats(9), [floats(9), floats(9)] if rank == 0 else None)
    (dist.recv if rank else dist.send)(floats(11), 1 - rank)
    dist.barrier()
    counts = {
        "all_reduce": 15,
        "all_gather": 6,
        "reduce_scatter": 8,
        "broadcast": 7,
        "all_to_all": 12,
        "gather": 18,
    }
    return {op: 4 * count for op, count in {**counts, "recv" if rank else "send": 11}.items()}


def train():
    model = Model(act)
    size = STEPS * 4 * sum(weight.numel() for weight in model.parameters())
    if kind == "ddp":
        model, moved = torch.nn.parallel.DistributedDataParallel(model), {"all_reduce": size}
    elif kind == "fsdp1":
        model = fsdp.FullyShardedDataParallel(model, device_id=torch.device("cpu"))
        moved = {"reduce_scatter": size}
    else:
        fsdp.fully_shard(model, reshard_after_forward=True)
        moved = {"all_gather": 2 * size, "reduce_scatter": size}
    optimizer = Optimizer(model.parameters(), act)
    started = time.perf_counter()
    dist.barrier()
    for tokens in loader(STEPS, act):
        model(tokens).backward()
        optimizer.step()
        optimizer.zero_grad()
    return {"moved": moved, "wall": time.perf_counter() - started}


report(rank=rank, **({"moved": direct_calls()} if kind == "direct" else train()))
dist.destroy_process_group()
