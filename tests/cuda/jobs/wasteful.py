"""Everyday waste, by name, and its fixed form: `wasteful.py NAME KIND [fixed]`. It prints its time."""

import gc
import json
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset

name, kind, is_fixed = *sys.argv[1:3], "fixed" in sys.argv[3:]


class Net(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.1 if self.training else 0.03)
        return super().forward(x)


class Clips(Dataset):
    def __init__(self, length, opening=0.0, reading=0.0):
        self.length, self.opening, self.reading = length, opening, reading

    def __len__(self):
        return self.length

    def __getitem__(self, _):
        time.sleep(self.opening + self.reading)
        self.opening = 0.0
        return 0  # a tensor would come through shared memory, which is slow on a busy machine


model, rows = Net(16, 1), torch.ones(8, 16)
if kind == "cleanup":
    with torch.device("cuda"):
        model = torch.nn.Linear(8192, 8192, bias=False, dtype=torch.bfloat16)
        rows = torch.empty(300_000, 8192, dtype=torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def train(batch):
    loss = model(batch).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def cleanup():
    gc.unfreeze()  # the launcher has frozen PyTorch's objects
    for _ in range(40):
        train(rows)
        if not is_fixed:
            gc.collect()  # the collection
            torch.cuda.empty_cache()  # the emptying


def evaluation():
    for step in range(1, 101):
        train(rows)
        if step % (50 if is_fixed else 10) == 0:
            model.eval()
            with torch.no_grad():
                [model(rows) for _ in range(16)]
            model.train()


def epochs(count, make_loader, is_rebuilt=False):
    loader = make_loader()
    for _ in range(count):
        for _ in make_loader() if is_rebuilt else loader:
            train(rows)


def restarting(count, opening, length, is_rebuilt=False):
    options = {"batch_size": None, "num_workers": 2, "persistent_workers": is_fixed or is_rebuilt}
    epochs(count, lambda: DataLoader(Clips(length, opening), **options), is_rebuilt and not is_fixed)


KINDS = {
    "cleanup": cleanup,
    "evaluation": evaluation,
    "restart": lambda: restarting(5, 1.3, 20),
    "two_epochs": lambda: restarting(2, 5.0, 50),
    "rebuilt": lambda: restarting(4, 1.3, 20, is_rebuilt=True),
    "no_workers": lambda: epochs(
        1, lambda: DataLoader(Clips(60, reading=0.15), None, num_workers=4 * is_fixed)
    ),
}
began = time.perf_counter()
KINDS[kind]()
print("FACTS", json.dumps({"name": name, "seconds": time.perf_counter() - began}))
