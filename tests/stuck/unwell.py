"""Jobs that keep stepping while something is wrong: `unwell.py SCENARIO [cuda]`."""

import itertools
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

scenario, device = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "cpu"
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
BAD_STEP, MOST_BYTES = 21, 900e6
torch.set_num_threads(1)
kept, began = [], time.monotonic()


def hoard():
    """By the clock, so that a busy machine does not slow it."""
    while len(kept) * 2**20 < min(MOST_BYTES, 30e6 * (time.monotonic() - began)):
        kept.append(b"x" * 2**20)


class Rows(IterableDataset):
    def __iter__(self):
        while True:
            if scenario == "worker_hoards":
                hoard()
            yield torch.ones(8)


model = nn.Linear(8, 1).to(device)
if size > 1:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
is_scaled = scenario in ("always_overflows", "scale_settles")
scaler = torch.amp.GradScaler(device, init_scale=2.0**32, enabled=is_scaled)
loader = DataLoader(Rows(), batch_size=4, num_workers=int(scenario == "worker_hoards"))

for step, batch in zip(itertools.count(1), loader):
    if scenario == "bad_batch" and (step, rank) == (BAD_STEP, 1):
        batch[0, 0] = float("nan")
    output = model(batch.to(device))
    loss = (output.half() if scenario == "scale_settles" else output).float().square().mean()
    if scenario == "always_overflows" and step >= BAD_STEP:
        loss = loss + (output * 0).sqrt().sum()  # finite, with gradients that are not
    if scenario == "infinite_loss":  # a copy, which the stand-in does carry out
        loss.data.copy_(torch.tensor(float("inf") if step >= BAD_STEP else 1.0))
    if scenario == "rank_hoards" and rank == 1:
        hoard()
    time.sleep(0.03)
    if scenario == "infinite_loss":
        torch.autograd.backward([loss])
    else:
        scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
