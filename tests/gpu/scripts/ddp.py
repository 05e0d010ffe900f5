"""DDP over one 256 x 256 layer in fp32, with asynchronous gathers whose outputs are freed at once: STEPS."""

import json
import os
import sys

import torch
import torch.distributed as dist

# Without this, older PyTorch reserves more or less with the timing of each run.
os.environ["TORCH_NCCL_AVOID_RECORD_STREAMS"] = "1"
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank, ranks = dist.get_rank(), dist.get_world_size()
gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)  # its name before PyTorch 2.13
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256, bias=False, device="cuda"))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(int(sys.argv[1])):
    loss = model(torch.ones(4, 256, device="cuda")).mean()
    # DDP replaces its bucket here. The old one goes at the first collective after NCCL's watchdog has woken.
    if step == 1:
        dist.group.WORLD._wait_for_pending_works()
    if step == 2:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(24):
        whole = torch.empty(ranks, 2**27, device="cuda", dtype=torch.uint8)
        gather(whole, whole[rank : rank + 1], async_op=True).wait()
        del whole
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
facts = {
    "rank": rank,
    "allocated": torch.cuda.max_memory_allocated(),
    "reserved": torch.cuda.max_memory_reserved(),
}
os.write(1, f"\nFACTS {json.dumps(facts)}\n".encode())  # one write, as the ranks share a pipe
dist.destroy_process_group()
