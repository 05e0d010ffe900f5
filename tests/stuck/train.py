"""Ordinary scripts that get stuck, die or are slow: `train.py SCENARIO [cuda] [SECONDS]`.

A comment of the form `at: NAME` marks the line that a finding should name.
"""

import atexit
import contextlib
import ctypes
import datetime
import os
import signal
import socket
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

SCENARIO, DEVICE = sys.argv[1], (*sys.argv[2:], "cpu")[0]
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
STEPS, FOR_EVER = 8, 600


def join(timeout_seconds=FOR_EVER):
    if DEVICE == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    timeout = datetime.timedelta(seconds=timeout_seconds)
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo", timeout=timeout)


def ones(*shape):
    return torch.ones(*shape, device=DEVICE)


class Trainer:
    def __init__(self, is_shared=True):
        self.model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(4))).to(DEVICE)
        if SCENARIO == "evaluates_alone":  # DDP broadcasts buffers in each forward
            self.model.register_buffer("statistics", ones(8))
        if is_shared:  # in several buckets, as a real model is
            self.model = nn.parallel.DistributedDataParallel(self.model, bucket_cap_mb=1e-4)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01)

    def step(self, rows):
        loss = self.model(rows.to(DEVICE)).sum()  # at: forward
        loss.backward()  # at: backward
        self.optimizer.step()
        loss.item()

    def train(self, steps=STEPS, trouble=lambda: None, workers=0):
        # A worker that died ahead of the rank could break the hand-over of an earlier batch.
        options = {"num_workers": workers, "prefetch_factor": 1} if workers else {}
        for rows in DataLoader(Rows(steps, trouble), 2, **options):
            self.step(rows)
        return self


class Rows:
    def __init__(self, steps, trouble):
        self.steps, self.trouble = steps, trouble

    def __len__(self):
        return 2 * self.steps

    def __getitem__(self, index):
        if RANK == 1 and index == 2 * STEPS:
            self.trouble()
        return torch.rand(8)


def read_for_ever():
    time.sleep(FOR_EVER)  # at: read_for_ever


def one_more_batch():
    join()
    Trainer().train(STEPS + (RANK == 1))
    dist.barrier()  # at: after_the_epoch
    time.sleep(FOR_EVER)


def gathers_alone():
    join()
    trainer = Trainer().train()
    if RANK == 0:
        dist.all_gather([ones(1) for _ in range(SIZE)], ones(1))  # at: gathers_alone
        time.sleep(FOR_EVER)
    trainer.train()


def evaluates_alone():
    join()
    trainer = Trainer().train()
    if RANK == 0:
        with torch.no_grad():
            trainer.model.eval()(ones(2, 8))  # at: evaluates_alone
    dist.barrier()
    time.sleep(FOR_EVER)


def gathers_more():
    join()
    Trainer().train()
    own = ones(7 if RANK == 1 else 3)
    dist.all_gather([torch.empty_like(own) for _ in range(SIZE)], own)  # at: gathers_more
    dist.barrier()


def prepares_for_ever():
    join()
    prepare_on_rank_0()


def prepare_on_rank_0():
    if RANK == 0:
        read_for_ever()
    dist.barrier()


def never_joins():
    if RANK == 1:
        read_for_ever()
    join()


def worker_stuck():
    join()
    Trainer().train(2 * STEPS, read_for_ever, workers=1)


def peers_time_out():
    join()
    trainer = Trainer().train(STEPS)
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=5))
    trainer.train(2 * STEPS, read_for_ever)


def blocks():
    """Its steps take 0.1 s, and its collectives time out after SECONDS."""
    join()
    trainer = Trainer()
    trainer.model.register_forward_hook(lambda *_: time.sleep(0.1))
    trainer.train(STEPS)
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=int(sys.argv[3])))
    trainer.train(2 * STEPS, read_for_ever)


def save_unless_on_rank_0():
    """As when a score is summed with `reduce`, so that rank 0 alone sees that it is not the best."""
    if RANK:
        dist.all_gather([ones(1) for _ in range(SIZE)], ones(1))  # at: save


def skips_a_save():
    join()
    trainer = Trainer()
    for step in range(1, 4 * STEPS):
        trainer.step(ones(2, 8))
        if step == STEPS:
            save_unless_on_rank_0()


def skips_a_save_after_an_epoch():
    join()
    trainer = Trainer()
    for _ in range(2):
        trainer.train()
        save_unless_on_rank_0()


def one_more_step():
    join()
    trainer = Trainer()
    for _ in range(STEPS + (RANK == 1)):
        trainer.step(ones(2, 8))
    dist.barrier()


def fail_on_a_row():
    raise ValueError("a bad row")  # at: bad_row


def cleans_up_slowly():
    """Its peer fails first, and so the launcher terminates it before its own error is printed."""
    join()
    try:
        Trainer().train(2 * STEPS, fail_on_a_row)
    finally:
        if RANK == 1:
            time.sleep(1)
            for descriptor in filter(is_to_a_peer, map(int, os.listdir("/proc/self/fd"))):
                socket.socket(fileno=os.dup(descriptor)).shutdown(socket.SHUT_RDWR)
            time.sleep(FOR_EVER)


def is_to_a_peer(descriptor):
    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
        return connection.family != socket.AF_UNIX and connection.getpeername()


def exits_slowly():
    join()
    trainer = Trainer().train()
    atexit.register(time.sleep, 8 * RANK)
    trainer.train(2 * STEPS, fail_on_a_row)


def serves():
    join()
    model, request = nn.Linear(8, 8).eval(), ones(2, 8)
    for idle_seconds in (0, 0, FOR_EVER):
        time.sleep(idle_seconds * (RANK == 0))
        dist.broadcast(request, 0)
        with torch.inference_mode():
            dist.all_reduce(model(request))


def evaluates_first():
    join()
    trainer = Trainer()
    with torch.no_grad():
        trainer.model.eval()(ones(2, 8))
    prepare_on_rank_0()


def joins_alone():
    del os.environ["LOCAL_WORLD_SIZE"], os.environ["LOCAL_RANK"]  # as under plain `python`
    dist.init_process_group("gloo", rank=0, world_size=2)  # at: joins_alone


def holds_the_gil():
    join()
    Trainer().train(2 * STEPS, lambda: ctypes.PyDLL(None).sleep(FOR_EVER))


def groups_in_another_order():
    join()
    groups = [dist.new_group() for _ in range(2)]
    Trainer().train()
    for group in groups[:: 1 if RANK else -1]:
        dist.all_reduce(ones(1), group=group)  # at: groups_in_another_order


def tensor_and_pipeline():
    """Two stages of two ranks. Rank 1 stops, and rank 2 shares no group and no link with it."""
    join()
    stage = RANK // 2
    group = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][stage]
    trainer, passed = Trainer(is_shared=False), ones(2, 8)
    for step in range(2 * STEPS):
        if stage:
            dist.recv(passed, RANK - 2)
        if RANK == 1 and step == STEPS:
            read_for_ever()
        dist.all_reduce(passed, group=group)
        if not stage:
            dist.send(passed, RANK + 2)
        trainer.step(ones(2, 8))


def worker_crashes():
    def map_shared_memory():
        os.kill(os.getpid(), signal.SIGBUS)

    join()
    Trainer().train(2 * STEPS, map_shared_memory, workers=1)


def worker_raises():
    def decode():
        raise ValueError("row 16 is <not> a picture")  # at: worker_raises

    join()
    Trainer().train(2 * STEPS, decode, workers=1)


def raises_in_forward():
    join()
    Trainer().train().step(torch.ones(2, 5 if RANK == 1 else 8))


def crashes():
    def decode():
        ctypes.string_at(0)

    join()
    Trainer().train(2 * STEPS, decode)


def is_killed():
    join()
    Trainer().train(2 * STEPS, lambda: os.kill(os.getpid(), signal.SIGKILL))


def augment():
    time.sleep(0.15)  # at: augment


def keep_training(after_step=lambda step: None, dataset=None, is_shared=False):
    trainer = Trainer(is_shared)
    trainer.model.register_forward_hook(lambda *_: time.sleep(0.1))
    batches = DataLoader(dataset, 2, num_workers=1) if dataset else iter(lambda: ones(2, 8), None)
    for step, rows in enumerate(batches):
        trainer.step(rows)
        after_step(step)


def slow_workers():
    class Augmented(Rows):
        def __getitem__(self, index):
            augment()
            return torch.rand(8)

    keep_training(dataset=Augmented(10**6, None))


def slow_script():
    keep_training(lambda step: augment())


def slow_rank():
    join()
    keep_training(lambda step: RANK == 1 and augment(), is_shared=True)


globals()[SCENARIO]()
