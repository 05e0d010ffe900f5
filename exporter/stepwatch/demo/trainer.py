"""One rank of a data-parallel next-token model in numpy. Every figure that it reports is measured."""

import contextlib
import itertools
import multiprocessing
import os
import threading
import time
import tracemalloc
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import stepwatch
from stepwatch.client.watch import Watch
from stepwatch.demo.faults import MEMORY_BUDGET_BYTES, Fault
from stepwatch.demo.group import BATCH_TOKENS, JOB_NAME, PARAMETERS, SHAPES, VOCABULARY, Group

Array = NDArray[np.float32]
Tokens = NDArray[np.int64]

# Ranks that ran flat out would compete for cores, and the loser would be a real straggler in a healthy demo.
PACE_SECONDS = {"forward": 0.08, "backward": 0.16, "optimizer": 0.02}


class Model:
    """An embedding, a hidden layer and a head, trained by Adam."""

    def __init__(self) -> None:
        self.weights = np.random.default_rng(0).normal(0, 0.05, PARAMETERS).astype(np.float32)
        self.gradients, self.mean, self.variance, self._scratch = np.zeros((4, PARAMETERS), np.float32)

    def forward(self, tokens: Tokens) -> tuple[Array, Array, Array]:
        embedding, layer, head = _split(self.weights)
        embedded = embedding[tokens]
        hidden = np.tanh(embedded @ layer)
        odds = np.exp(hidden @ head)
        return embedded, hidden, odds / odds.sum(axis=1, keepdims=True)

    def backward(self, tokens: Tokens, targets: Tokens, saved: tuple[Array, Array, Array]) -> None:
        embedded, hidden, error = saved
        _, layer, head = _split(self.weights)
        to_embedding, to_layer, to_head = _split(self.gradients)
        error[np.arange(len(targets)), targets] -= 1
        error /= len(targets)
        to_head[:] = hidden.T @ error
        error = (error @ head.T) * (1 - hidden**2)
        to_layer[:] = embedded.T @ error
        to_embedding[:] = np.eye(VOCABULARY, dtype=np.float32)[tokens].T @ (error @ layer.T)

    def update(self) -> None:
        """In place: on a busy machine, faulting in fresh arrays would make the job optimizer-bound."""
        scratch = self._scratch
        self.mean *= 0.9
        self.mean += np.multiply(self.gradients, 0.1, out=scratch)
        self.variance *= 0.999
        self.variance += np.multiply(np.square(self.gradients, out=scratch), 0.001, out=scratch)
        np.add(np.sqrt(self.variance, out=scratch), 1e-8, out=scratch)
        self.weights -= np.multiply(np.divide(self.mean, scratch, out=scratch), 1e-4, out=scratch)


def train(rank: int, group: Group) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    tracemalloc.start()
    model, fault = Model(), Fault(group.fault, rank, group.size)
    exchange = np.frombuffer(group.gradients, dtype=np.float32).reshape(group.size, PARAMETERS)
    watch = stepwatch.connect(JOB_NAME, rank=rank, world_size=group.size, address=group.address)
    watch.describe(parameters=PARAMETERS, framework="ddp", precision="fp32", optimizer="adamw")
    with watch:
        for tokens, targets in watch.batches(_batches(rank, fault)):
            with watch.step(tokens=len(tokens)):
                with _paced(watch, "forward"):
                    saved = model.forward(tokens)
                with _paced(watch, "backward"):
                    model.backward(tokens, targets, saved)
                    fault.delay_backward()
                with watch.phase("communication"):
                    seconds = _all_reduce(model.gradients, exchange, rank, group)
                with _paced(watch, "optimizer"):
                    model.update()
                fault.after_step(saved[1].data)
                watch.record_collective("all_reduce", model.gradients.nbytes, seconds, group.size)
                allocated, peak = tracemalloc.get_traced_memory()
                watch.record_memory(allocated, peak, capacity=MEMORY_BUDGET_BYTES)
                tracemalloc.reset_peak()


@contextlib.contextmanager
def _paced(watch: Watch, phase: str) -> Iterator[None]:
    with watch.phase(phase):
        ends_at = time.monotonic() + PACE_SECONDS[phase]
        yield
        time.sleep(max(0.0, ends_at - time.monotonic()))


def _batches(rank: int, fault: Fault) -> Iterator[tuple[Tokens, Tokens]]:
    random = np.random.default_rng(rank)
    for step in itertools.count():
        fault.read_batch(step)
        tokens = random.integers(VOCABULARY, size=BATCH_TOKENS)
        yield tokens, (tokens * 7 + random.integers(3, size=BATCH_TOKENS)) % VOCABULARY


def _all_reduce(gradients: Array, exchange: Array, rank: int, group: Group) -> float:
    started = time.perf_counter()
    exchange[rank] = gradients
    group.barrier.wait()
    exchange.mean(axis=0, out=gradients)
    group.barrier.wait()
    return time.perf_counter() - started


def _split(flat: Array) -> list[Array]:
    ends = np.cumsum([rows * columns for rows, columns in SHAPES])
    return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), SHAPES, strict=True)]


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)  # the training thread may be stuck
