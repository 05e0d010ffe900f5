"""A PyTorch pipeline whose second stage has four times the work of its first: STEPS."""

import sys

import torch
import torch.distributed as dist
import torch.distributed.distributed_c10d as c10d
import workload
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

WIDTH = 1024
workload.join_ranks()
# Stages tell each other their shapes as objects, whose sizes a stand-in GPU cannot add up.
on_host = dist.new_group(backend="gloo")
dist.send_object_list = lambda objects, dst, **_: c10d.send_object_list(objects, dst, on_host)
dist.recv_object_list = lambda objects, src, **_: c10d.recv_object_list(objects, src, on_host)
with torch.device("cuda"):
    layers = [nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4 if workload.RANK else 1)]
    model = nn.Sequential(*layers) if workload.RANK else nn.Sequential(nn.Embedding(16, WIDTH), *layers)
    tokens = torch.zeros(16, 1024, dtype=torch.long)
optimizer = torch.optim.SGD(model.parameters())
stage = PipelineStage(model, workload.RANK, 2, torch.device("cuda", workload.RANK))
schedule = Schedule1F1B(stage, 4, lambda output, _: output.mean())
for _ in range(int(sys.argv[1])):
    schedule.step(target=tokens, return_outputs=False) if workload.RANK else schedule.step(tokens)
    optimizer.step()
workload.report()
