"""A job whose GPU works a known time, while its host sleeps or runs Python. It prints the true idle share."""

import ctypes
import json
import sys
import time

import torch

settings = json.loads(sys.argv[1])
work = ctypes.CDLL("libcuda.so.1").standin_work
work.argtypes = ctypes.c_void_p, ctypes.c_double


def host(seconds):
    until = time.perf_counter() + seconds
    if not settings.get("spins"):
        time.sleep(seconds)
    while time.perf_counter() < until:
        pass


class Net(torch.nn.Linear):
    def forward(self, x):
        for _ in range(settings["layers"]):
            host(settings["host"] / settings["layers"])
            work(None, settings["gpu"] / settings["layers"])
            if settings.get("sync") == "layer":
                x.cpu()  # the layer's sync
        return super().forward(x)


model, x = Net(8, 8, device="cuda"), torch.ones(2, 8, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def train(steps):
    for _ in range(steps):
        loss = model(x).sum()
        loss.backward()
        optimizer.step()
        if settings.get("sync") == "step":
            loss.item()  # the step's sync
    torch.cuda.synchronize()


with torch.autograd.set_detect_anomaly(bool(settings.get("anomaly")), check_nan=False):
    train(5)
    steps = round(settings.get("seconds", 6) / (settings["host"] + settings["gpu"]))
    began = time.perf_counter()
    train(steps)
step = (time.perf_counter() - began) / steps
print("FACTS", json.dumps({"name": settings.get("name"), "step": step, "idle": 1 - settings["gpu"] / step}))
