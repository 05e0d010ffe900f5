"""One square matrix under DDP, or alone. With `spawn` it starts its own ranks."""

import os
import sys

import torch
import torch.distributed as dist

WIDTH, ROWS = 8192, 16384


def train(rank=None):
    if rank is not None:
        dist.init_process_group("nccl", init_method="tcp://127.0.0.1:1", rank=rank, world_size=4)
    elif "RANK" in os.environ:
        dist.init_process_group("nccl", device_id=torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    torch.empty(3 << 30, dtype=torch.uint8, device="cuda")  # as loading a checkpoint might
    torch.cuda.empty_cache()
    model = torch.nn.Linear(WIDTH, WIDTH, bias=False, device="cuda")
    if dist.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)
        dist.barrier(dist.new_group(backend="gloo"))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    while True:
        model(torch.zeros(ROWS, WIDTH, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=4) if "spawn" in sys.argv else train()
