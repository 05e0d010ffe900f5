"""Two copies of a pipeline, with two stages a rank. The last is slow, and the mesh has no names."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleInterleaved1F1B


class Slow(nn.Linear):
    def forward(self, hidden):
        time.sleep(0.06)
        return super().forward(hidden)


dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2, 2))
copies = dist.device_mesh.DeviceMesh.from_group(mesh.get_group(0), "cpu")
place = mesh.get_local_rank(1)
layers = [nn.Embedding(16, 8), nn.Linear(8, 8), nn.Linear(8, 8), Slow(8, 16)]
stages = [
    PipelineStage(
        fully_shard(layers[index], mesh=copies), index, 4, torch.device("cpu"), group=mesh.get_group(1)
    )
    for index in (place, place + 2)
]
optimizers = [torch.optim.AdamW(stage.submod.parameters()) for stage in stages]
schedule = ScheduleInterleaved1F1B(stages, 4, nn.MSELoss())
tokens, targets = torch.randint(16, (8, 5)), torch.zeros(8, 5, 16)
for _ in range(20):
    schedule.step(target=targets) if place else schedule.step(tokens)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
dist.destroy_process_group()
