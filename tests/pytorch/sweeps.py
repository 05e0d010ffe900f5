"""Commands that train several models. Each runs in a process of its own, as its own job and recorded run."""

import copy
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import torch._dynamo
from torch import nn

WIDTHS = [256, 128, 64, 32, 16, 8]
ALL_SIX = sorted((10, width * width + width) for width in WIDTHS)
EXPECTED = {}  # each trial's steps and parameters
FORK = multiprocessing.get_context("fork")


def case(*trials):
    def register(function):
        EXPECTED[function.__name__] = sorted(trials)
        return function

    return register


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(4, model.in_features)).sum().backward()
    optimizer.step()


def train(width, steps=10, pause=0.0, kind=torch.optim.SGD, model=None, state=None):
    model = model or nn.Linear(width, width)
    optimizer = kind(model.parameters(), lr=0.01)
    if state:
        optimizer.load_state_dict(state)
    for _ in range(steps):
        step(model, optimizer)
        time.sleep(pause)
    return model, optimizer


def score(width, pause=0.0):
    train(width, pause=pause)
    return width


def process(target, *argv, **env):
    def run():
        sys.argv[1:] = argv
        os.environ.update(env)
        target()

    child = FORK.Process(target=run)
    child.start()
    child.join()
    return child.exitcode


def failing(*args, **keys):
    train(*args, **keys)
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    raise ValueError("the loss is too high")


# Sweeps


@case(*ALL_SIX)
def loop():
    list(map(score, WIDTHS))


@case(*ALL_SIX)
def kept():
    return [train(width, kind=torch.optim.Adagrad) for width in WIDTHS]


@case(*ALL_SIX[:-1], (10, 87864))  # nothing tells the first that the others are no part of it
def built_beforehand():
    for model in [nn.Linear(width, width) for width in WIDTHS]:
        train(0, model=model)


@case(*ALL_SIX)
def threads():
    together = threading.Barrier(len(WIDTHS))
    with ThreadPoolExecutor(len(WIDTHS)) as pool:
        list(pool.map(lambda width: (together.wait(), score(width, 0.01)), WIDTHS))


@case(*ALL_SIX)
def two_threads_in_turn():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(partial(score, pause=0.005), WIDTHS))


def in_a_pool(method):
    pool = multiprocessing.get_context(method).Pool(2)
    pool.map(score, WIDTHS, 1)
    pool.close(), pool.join()


@case(*ALL_SIX)
def forked_pool():
    in_a_pool("fork")


@case(*ALL_SIX)
def spawned_pool():
    in_a_pool("spawn")


@case(*ALL_SIX)
def a_pool_that_ends_its_workers():
    with FORK.Pool(2) as pool:
        pool.map(score, WIDTHS, 1)


@case((20, 72), (10, 272), (20, 600))
def grid_of_commands():
    process(partial(train, 8, 20), "1")
    process(partial(failing, 16, 10), "2")
    process(partial(train, 24, 20), "3")


@case(*[(10, 72)] * 3)
def one_command_three_times():
    for _ in range(3):
        process(partial(train, 8))


@case(*[(5, 72 + 9)] * 2)
def two_gans():
    gan(), gan()


@case(*[(1, 6)] * 100, (150, None))
def past_the_limit():
    for _ in range(250):
        train(2, steps=1)


@case(*[(2, 6)] * 100, (20, None))
def processes_past_the_limit():
    def some():
        for _ in range(22):
            train(2, steps=2, kind=torch.optim.Adam)

    for _ in range(5):
        process(some)


# One job each


@case((5, 72 + 9))
def gan(run=lambda loop: loop()):
    generator, critic = nn.Linear(8, 8), nn.Linear(8, 1)
    optimizers = [torch.optim.Adam(part.parameters()) for part in (critic, generator)]

    def loop():
        for _ in range(5):
            critic(generator(torch.ones(4, 8)).detach()).sum().backward()
            optimizers[0].step()
            critic(generator(torch.ones(4, 8))).sum().backward()
            optimizers[1].step()

    run(loop)


@case((5, 72 + 9))
def gan_on_another_thread():
    gan(lambda loop: ThreadPoolExecutor().submit(loop).result())


@case((10, 72 + 9))
def a_critic_that_joins_late():
    generator, optimizer = train(8, steps=5)
    critic = nn.Linear(8, 1)
    critics = torch.optim.Adam(critic.parameters())
    for _ in range(5):
        critic(generator(torch.ones(4, 8))).sum().backward()
        optimizer.step(), critics.step()


@case((10, 9 + 72))
def an_actor_after_its_critic_has_warmed_up():
    critic, actor = nn.Linear(8, 1), nn.Linear(8, 8)
    optimizers = [torch.optim.Adam(part.parameters()) for part in (critic, actor)]
    for number in range(10):
        step(critic, optimizers[0])
        if number >= 5:
            step(actor, optimizers[1])


@case((10, 3 * 72))
def a_teacher_and_an_average():
    teacher = nn.Linear(8, 8)
    student, optimizer = train(8, steps=2)
    average = copy.deepcopy(student)
    for _ in range(8):
        with torch.no_grad():
            teacher(torch.ones(4, 8)), average.weight.lerp_(student.weight, 0.1)
        step(student, optimizer)


@case((20, 72))
def a_rebuilt_optimizer():
    train(8, kind=torch.optim.Adam, model=train(8)[0])


@case((20, 72))
def other_layers_thaw():
    model = nn.Linear(8, 8)
    for weight in model.parameters():
        model.requires_grad_(False), weight.requires_grad_(True)
        train(8, model=model)


@case((20, 72))
def rebuilt_from_a_checkpoint():
    state = train(8, kind=torch.optim.Adam)[1].state_dict()
    train(8, kind=torch.optim.Adam, state=state)


@case((20, 72))
def a_wrapper_that_retries():
    process(partial(failing, 8), "--lr", "1")
    process(partial(train, 8), "--lr", "1", "--resume", "last.pt")


@case((20, 72))
def a_wrapper_that_trains_in_pieces():
    def first():
        torch.save(train(8, kind=torch.optim.Adam)[1].state_dict(), "saved.pt")

    process(first, "1")
    process(lambda: train(8, kind=torch.optim.Adam, state=torch.load("saved.pt")), "2")


@case((20, 72))
def an_elastic_restart():
    for count in "01":
        process(partial(train, 8), TORCHELASTIC_RESTART_COUNT=count)


@case((20, 72))
def a_requeue():
    for count in "01":
        process(partial(train, 8), SLURM_RESTART_COUNT=count)


@case((30, 72), (3, 20))
def a_probe_in_mid_run():
    """It cannot be told from a trial, but the job goes on under its own name."""
    model, optimizer = train(8)
    train(4, steps=3)
    for _ in range(20):
        step(model, optimizer)


if __name__ == "__main__":
    for name in EXPECTED:
        assert process(globals()[name], STEPWATCH_JOB=name, STEPWATCH_RECORD=os.path.abspath(name)) == 0, name
