"""Keeps its GPU busy, syncs each step or launches tiny kernels: `idling.py KIND SECONDS|profiled`."""

import json
import sys
import time

import torch

kind, WARM_UP = sys.argv[1], 5
width, rows, layers = (64, 16, 50) if kind == "launches" else (8192, 8192, 4)


class Net(torch.nn.Sequential):
    def forward(self, x):
        time.sleep(0.01 * (kind == "syncs"))
        return super().forward(x)


with torch.device("cuda"):
    model = Net(*(torch.nn.Linear(width, width) for _ in range(layers))).bfloat16()
    x = torch.ones(rows, width, dtype=torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)


def train(steps):
    began = time.perf_counter()
    for _ in range(steps):
        loss = model(x).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if kind == "syncs":
            loss.item()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / steps


train(WARM_UP)
if "profiled" in sys.argv:  # the profiler slows the host, but not the kernels
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        train(50)
    kernels = [each for each in profile.events() if each.device_type == torch.autograd.DeviceType.CUDA]
    print("FACTS", json.dumps({"busy": sum(each.time_range.elapsed_us() for each in kernels) / 50e6}))
else:
    print("FACTS", json.dumps({"step": train(max(10, round(float(sys.argv[2]) / train(5))))}))
