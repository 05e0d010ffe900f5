"""Two stages on each replica, the second with four times the weights: pytorch|deepspeed."""

import sys

import torch
import torch.distributed as dist
from torch import nn

layers = [nn.Linear(1024, 1024, bias=False), nn.Linear(1024, 4096, bias=False)]
rows, targets = torch.zeros(8, 1024, device="cuda"), torch.zeros(8, 4096, device="cuda")

if sys.argv[-1] == "deepspeed":
    import deepspeed

    deepspeed.init_distributed()
    model = deepspeed.PipelineModule(layers, num_stages=2, loss_fn=nn.MSELoss(), partition_method="uniform")
    config = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2}
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config
    )
    while True:
        engine.train_batch(zip(rows.chunk(2), targets.chunk(2), strict=True))
else:
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    mesh = dist.init_device_mesh("cuda", (2, 8), mesh_dim_names=("pp", "dp"))["pp"]
    number = mesh.get_local_rank()
    layer = layers[number].cuda()
    optimizer = torch.optim.AdamW(layer.parameters())
    stage = PipelineStage(layer, number, 2, torch.device("cuda"), group=mesh.get_group())
    schedule = Schedule1F1B(stage, 2, nn.MSELoss())
    while True:
        schedule.step(target=targets) if number else schedule.step(rows)
        optimizer.step()
