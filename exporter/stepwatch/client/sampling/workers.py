"""What a rank's loader workers are doing.

A thread in each worker looks at the worker's stack, and writes what it saw to a socket of the rank's.
Neither end ever waits for the other.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable

from stepwatch.client.safety.descriptors import Descriptor
from stepwatch.client.safety.threads import Thread, stay_unlisted
from stepwatch.client.sampling.stacks import Stack, current_stacks, stack_to_wire, trimmed
from stepwatch.runs.exit_status import peer_of
from stepwatch.wire.limits import MAX_SAMPLED_FRAMES, MAX_WORKER_STACKS

SAMPLE_SECONDS, REPORT_SECONDS = 0.1, 1.0
MAX_WORKERS, MAX_UNREAD_BYTES = 64, 256 * 1024
_WAITS_FOR_WORK = ("get", "put", "is_alive")  # called by the worker's loop


def _address(rank_pid: int) -> bytes:
    """The key is a secret that a process's children inherit, however they are started."""
    import multiprocessing  # PyTorch has it loaded by now, and a script without PyTorch need not

    key = bytes(multiprocessing.current_process().authkey)
    return b"\0stepwatch-" + hashlib.sha256(key + b"%d" % rank_pid).hexdigest()[:32].encode()


def begin_in_worker(first_call: Callable[[], None]) -> None:
    """In place of the first call of a worker's loop."""
    import multiprocessing

    first_call()
    parent, thread = multiprocessing.parent_process(), threading.get_ident()
    if parent is not None and parent.pid is not None:
        with contextlib.suppress(OSError, RuntimeError):
            channel, address = Descriptor.of_socket(), _address(parent.pid)
            with channel.as_socket() as connection:
                connection.connect_ex(address)
            Thread(lambda: _watch_worker(channel, address, thread)).start()


def _watch_worker(channel: Descriptor, address: bytes, thread: int) -> None:
    jitter = random.Random()
    with contextlib.suppress(Exception):
        while True:
            seconds: Counter[Stack] = Counter()
            began = sampled_at = time.monotonic()
            while sampled_at < began + REPORT_SECONDS:
                time.sleep(SAMPLE_SECONDS * jitter.uniform(0.5, 1.5))
                stack, earlier, sampled_at = (
                    _work_of(current_stacks([thread])[thread]),
                    sampled_at,
                    time.monotonic(),
                )
                seconds[trimmed(stack, MAX_SAMPLED_FRAMES)] += sampled_at - earlier  # type: ignore[assignment]
            del seconds[()]
            stay_unlisted()
            with contextlib.suppress(OSError), channel.as_socket() as connection:
                connection.connect_ex(address)  # the rank may have begun to listen since
                connection.send(json.dumps([trimmed(stack), list(seconds.items())]).encode() + b"\n")


def _work_of(stack: Stack) -> Stack:
    """What the worker's loop has called, or nothing while it waits. A fork also holds its parent's frames."""
    loops = [index for index, frame in enumerate(stack) if frame[2] == "_worker_loop"]
    work = stack[loops[-1] + 1 :] if loops else ()
    return () if work and work[0][2] in _WAITS_FOR_WORK else work


class _Worker:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.unread = b""
        self.stack: Stack = ()


class LoaderWorkers:
    """The rank's end."""

    def __init__(self) -> None:
        self._listener: Descriptor | None = None
        self._workers: dict[Descriptor, _Worker] = {}

    @property
    def pids(self) -> set[int]:
        return {worker.pid for worker in list(self._workers.values())}

    def listen(self) -> None:
        listener = Descriptor.of_socket()
        with listener.as_socket() as unbound:
            unbound.bind(_address(os.getpid()))
            unbound.listen(MAX_WORKERS)
        self._listener = listener

    def read(self) -> list[tuple[Stack, float]]:
        """The seconds that workers have spent in each stack since the last call."""
        self._accept()
        return [sample for channel in list(self._workers) for sample in self._read_from(channel)]

    def to_wire(self) -> list[dict[str, object]] | None:
        """One worker for each stack."""
        pids = {worker.stack: worker.pid for worker in list(self._workers.values()) if worker.stack}
        workers = [{"pid": pid, "stack": stack_to_wire(stack)} for stack, pid in pids.items()]
        return workers[:MAX_WORKER_STACKS] or None  # type: ignore[return-value]

    def close(self) -> None:
        channels, self._listener, self._workers = [self._listener, *self._workers], None, {}
        for channel in filter(None, channels):
            channel.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            if self._listener is not None and not self._listener.is_open:
                self.listen()
            while self._listener is not None and (channel := self._listener.accept()) is not None:
                with channel.as_socket() as connection:
                    pid, user = peer_of(connection)
                if user == os.geteuid() and len(self._workers) < MAX_WORKERS:
                    self._workers[channel] = _Worker(pid)
                else:
                    channel.close()

    def _read_from(self, channel: Descriptor) -> list[tuple[Stack, float]]:
        worker, samples = self._workers[channel], []
        try:
            data = os.read(channel.fileno(), MAX_UNREAD_BYTES)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        worker.unread = (worker.unread + data)[-MAX_UNREAD_BYTES:]
        while b"\n" in worker.unread:
            line, _, worker.unread = worker.unread.partition(b"\n")
            with contextlib.suppress(ValueError, TypeError):  # a full socket has cut it
                stack, seen = json.loads(line)
                worker.stack = tuple(map(tuple, stack))
                samples += [(tuple(map(tuple, frames)), seconds) for frames, seconds in seen]
        if not data:
            del self._workers[channel]
            channel.close()
        return samples
