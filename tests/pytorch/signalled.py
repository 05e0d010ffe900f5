"""Trains while a timer's handler raises at random moments, and prints how many of its exceptions arrived."""

import gc
import random
import signal
import sys
import weakref

import torch

from tests.support.toy_model import Model, batch, loader, report

ROUNDS = 150


class PreemptedError(Exception):
    pass


def drops_its_arguments(number, frame):
    del number, frame
    raise TimeoutError


def replaces_itself(*_):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    raise PreemptedError


def fails_like_cuda(*_):
    raise RuntimeError("pre-empted")


HANDLERS = (
    lambda *_: sys.exit(143),
    signal.default_int_handler,
    drops_its_arguments,
    replaces_itself,
    fails_like_cuda,
)
device = sys.argv[1]
model = Model().to(device)
optimizer = torch.optim.SGD(model.parameters())
on_device = batch().to(device)


def train(steps):
    for _ in loader(steps):
        model(on_device).backward()
        optimizer.step()
        [[] for _ in range(2000)]  # so that signals land in collections too


gc.collect(), gc.freeze()
swallowed, finalized, arrived = [], [], 0
finalize = weakref.finalize.__call__  # each call could swallow an exception, but too seldom to wait for
weakref.finalize.__call__ = lambda self, *_: (finalized.append(repr(self)), finalize(self))[1]
train(2)
gc.collect(), gc.freeze()
random.seed(0)
sys.unraisablehook = swallowed.append
for handler in HANDLERS * ROUNDS:
    signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, 0.004))
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            train(1)
        train(1)
    except (SystemExit, KeyboardInterrupt, TimeoutError, PreemptedError, RuntimeError):
        arrived += 1
    torch.set_grad_enabled(True)
optimizer.zero_grad()
train(1)
swallowers = [f"{each.object!r}" for each in swallowed] + finalized
report(sent=len(HANDLERS) * ROUNDS, arrived=arrived, swallowed=swallowers)
sys.stdin.readline()
train(5)
