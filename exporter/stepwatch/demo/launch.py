"""Starts and stops the demo's ranks."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Iterator
from multiprocessing.process import BaseProcess

from stepwatch.client.exit.launcher import host_monitor
from stepwatch.demo.group import PARAMETERS, Group
from stepwatch.runs.format import FOLDER_VARIABLE

STOP_SECONDS = 2.0


@contextlib.contextmanager
def training_job(
    size: int, address: str, record_folder: str, fault: str | None
) -> Iterator[list[BaseProcess]]:
    context = multiprocessing.get_context("spawn")
    gradients = context.RawArray("f", size * PARAMETERS)
    group = Group(size, address, record_folder, context.Barrier(size), gradients, fault)
    ranks: list[BaseProcess] = []
    host_monitor()
    try:
        with _ctrl_c_blocked():
            for number in range(size):
                rank = context.Process(target=_rank, args=(number, group))
                rank.start()
                ranks.append(rank)
        yield ranks
    finally:
        # SIGTERM ends a hung rank too, and the run then reads as terminated, not as lost.
        for started in ranks:
            started.terminate()
        for started in ranks:
            started.join(STOP_SECONDS)
            started.kill()
            started.join()


@contextlib.contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """Children inherit the mask, so Ctrl-C reaches the demo alone, even while they are still starting."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _rank(rank: int, group: Group) -> None:
    # One thread a rank, which has to be settled before numpy loads.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    os.environ[FOLDER_VARIABLE] = group.record_folder
    from stepwatch.demo.trainer import train

    train(rank, group)
