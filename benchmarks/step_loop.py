"""A training loop that does almost no arithmetic, so that a monitor's cost stands out: MODULES [traceml]."""

import contextlib
import functools
import itertools
import json
import sys
import time

import torch

spacers = [torch.nn.Identity() for _ in range(int(sys.argv[1]) - 3)]
model = torch.nn.Sequential(torch.nn.Embedding(16, 8), *spacers, torch.nn.Linear(8, 16))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
traced_step = contextlib.nullcontext
if "traceml" in sys.argv:
    import traceml_ai

    traceml_ai.init(mode="auto")
    traced_step = functools.partial(traceml_ai.trace_step, model)  # it records no plain loop without this


class SameBatch(torch.utils.data.IterableDataset):
    def __iter__(self):
        return itertools.repeat(torch.zeros(2, 4, dtype=torch.long))


batches = iter(torch.utils.data.DataLoader(SameBatch(), batch_size=None))


def train(steps):
    for batch in itertools.islice(batches, steps):
        with traced_step():
            optimizer.zero_grad()
            model(batch).mean().backward()
            optimizer.step()


def calls_in_a_step():
    """In one that is too slow to be taken for a repeat."""
    time.sleep(0.1)
    train(1)
    time.sleep(0.1)
    events = []
    sys.setprofile(lambda _, event, __: events.append(event))
    train(1)
    sys.setprofile(None)
    return events.count("call") + events.count("c_call")


for line in sys.stdin:
    steps, started = int(line), time.perf_counter()
    train(steps)
    facts = {"step": (time.perf_counter() - started) / steps} if steps else {"calls": calls_in_a_step()}
    print("FACTS", json.dumps(facts), flush=True)
