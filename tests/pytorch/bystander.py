"""Training beside other libraries' graph captures, and forked children. The argument says who times it."""

import contextlib
import ctypes
import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

import stepwatch
from tests.support.toy_model import report

cuda = ctypes.CDLL("libcuda.so.1")
BLOCKING, NON_BLOCKING, GLOBAL_MODE = 0, 1, 0


class Model(torch.nn.Embedding):
    def forward(self, input_ids, position_ids):
        return super().forward(input_ids).sum()


torch.cuda.set_device(1)  # a careless thread would make a context on the first
model, tokens = Model(8, 8).cuda(), torch.zeros(2, 4, dtype=torch.long, device="cuda")
optimizer, side = torch.optim.SGD(model.parameters()), torch.cuda.Stream()
watch = stepwatch.connect() if sys.argv[1] == "connect" else None
other_thread, endings, steps = ThreadPoolExecutor(1, initializer=lambda: cuda.cudaSetDevice(1)), {}, 0


def train(count=3):
    global steps
    for _ in range(count):
        with watch.step() if watch else contextlib.nullcontext():
            model(tokens, position_ids=tokens).backward()
            optimizer.step()
        steps += 1


def new_stream(flags):
    stream = ctypes.c_void_p()
    assert cuda.cudaStreamCreateWithFlags(ctypes.byref(stream), flags) == 0
    return stream


@contextlib.contextmanager
def capture(name, stream):
    assert other_thread.submit(cuda.cudaStreamBeginCapture, stream, GLOBAL_MODE).result() == 0
    yield
    ending = other_thread.submit(cuda.cudaStreamEndCapture, stream, ctypes.byref(ctypes.c_void_p()))
    endings[name] = [ending.result(), cuda.cudaGetLastError()]


def idle():
    """For long enough that the background thread asks the device."""
    gc.collect(1)
    (collector := threading.Thread(target=gc.collect, args=[1])).start()
    collector.join()
    with watch.phase("idle") if watch else contextlib.nullcontext():
        list(torch.utils.data.DataLoader(range(2)))
    threading.Event().wait(1.2)


train()
with capture("blocking", new_stream(BLOCKING)):
    idle()
train()
with capture("blocking, seen from a side stream", new_stream(BLOCKING)), torch.cuda.stream(side):
    idle()
with capture("global, beside training", new_stream(NON_BLOCKING)):
    train(20)
with torch.cuda.stream(side):
    train()
with capture("of the compute stream", ctypes.c_void_p(side.cuda_stream)):
    idle()
train()
other_thread.shutdown()

gc.collect(1)
if not (child := os.fork()):
    for _ in range(20_000):
        gc.collect(0)
    gc.collect()
    sys.exit()  # with all of the interpreter's clean-up
status = os.waitpid(child, 0)[1]
train()
report(endings=endings, child=status, steps=steps, contexts=cuda.standin_count(b"contexts"))
