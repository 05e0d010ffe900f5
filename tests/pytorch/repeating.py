"""Quick steps, with a seeded interruption now and then. It prints what it did, and how many were repeats."""

import gc
import io
import random

import torch

from stepwatch.client.timing.repeats import Repeats
from tests.support.toy_model import Model, loader, pause, report

random.seed(0)
due = {}
model = Model(lambda phase: due.pop(phase, int)())
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
[repeats] = [each for each in gc.get_objects() if type(each) is Repeats]
done = dict.fromkeys(("steps", "tokens", "not_finite", "repeats"), 0)


def evaluate():
    with torch.no_grad():
        model(torch.zeros(9, 9, dtype=torch.long))


def forward(tokens):
    done["tokens"] += tokens.numel()
    return model(tokens)


def fail():
    raise KeyError


def fails_in(phase, tokens):
    due[phase] = fail
    try:
        forward(tokens).backward()
    except KeyError:
        return


BEFORE_A_STEP = [
    lambda tokens: evaluate(),
    lambda tokens: torch.save(tokens, io.BytesIO()),
    lambda tokens: forward(tokens).backward(),
    lambda tokens: forward(tokens[:1]).backward(),
    lambda tokens: fails_in("forward", tokens),
    lambda tokens: fails_in("backward", tokens),
    lambda tokens: due.update(forward=lambda: torch.save(tokens, io.BytesIO())),
    lambda tokens: due.update(backward=lambda: torch.save(tokens, io.BytesIO())),
    lambda tokens: due.update(data=lambda: pause("data", 0.02)),
]

for _epoch in range(4):
    for tokens in loader(1000, lambda phase: due.pop(phase, int)()):
        done["repeats"] += repeats.is_on
        draw = random.randrange(300)
        if draw < len(BEFORE_A_STEP):
            BEFORE_A_STEP[draw](tokens)
        if draw == 100:
            optimizer.step(lambda tokens=tokens: forward(tokens).backward())
        else:
            (forward(tokens) + (float("nan") if draw == 101 else 0)).backward()
            if draw == 102:
                evaluate()
            optimizer.step()
        done["steps"] += 1
        done["not_finite"] += draw == 101
report(**done)
