"""What a rank's loader workers are doing.

A thread in each worker looks at the worker's stack, and writes what it saw to a socket of the rank's. If the
worker crashes, faulthandler writes there too. Neither end ever waits for the other.
"""

from __future__ import annotations

import contextlib
import faulthandler
import hashlib
import json
import os
import random
import signal
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable

from stepwatch.client.crashes import MAX_DUMP_BYTES, Crash, crash_in
from stepwatch.client.stacks import Stack, current_stacks, stack_to_wire, trimmed
from stepwatch.client.witness import Witness
from stepwatch.wire.limits import MAX_SAMPLED_FRAMES, MAX_WORKER_STACKS

SAMPLE_SECONDS, REPORT_SECONDS = 0.1, 1.0
MAX_WORKERS = 64
_WAITS_FOR_WORK = ("get", "put", "is_alive")  # called by the worker's loop


def _address(rank_pid: int) -> bytes:
    """The key is a secret that a process's children inherit, however they are started."""
    import multiprocessing  # PyTorch has it loaded by now, and a script without PyTorch need not

    key = bytes(multiprocessing.current_process().authkey)
    return b"\0stepwatch-" + hashlib.sha256(key + b"%d" % rank_pid).hexdigest()[:32].encode()


def begin_in_worker(set_handlers: Callable[[], None]) -> None:
    """`set_handlers` installs the loader's own handlers for crashes, which ours then pass on to."""
    import multiprocessing

    parent, is_free = (
        multiprocessing.parent_process(),
        Witness.owns_faulthandler or not faulthandler.is_enabled(),
    )
    if is_free:
        faulthandler.disable()
    set_handlers()
    if parent is None or parent.pid is None:
        return
    with contextlib.suppress(OSError, RuntimeError):
        channel = socket.socket(socket.AF_UNIX)
        channel.setblocking(False)
        channel.connect_ex(address := _address(parent.pid))
        if is_free:
            faulthandler.enable(channel)
        arguments = channel, address, threading.get_ident()
        threading.Thread(target=_watch_worker, args=arguments, name="stepwatch", daemon=True).start()


def _watch_worker(channel: socket.socket, address: bytes, thread: int) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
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
            channel.connect_ex(address)  # the rank may have begun to listen since
            with contextlib.suppress(OSError):
                line = json.dumps([trimmed(stack), list(seconds.items())])
                channel.send(f"{line}\n".encode(), socket.MSG_NOSIGNAL)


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
        self.crash: Crash | None = None  # of the last worker that had one
        self._listener: socket.socket | None = None
        self._workers: dict[socket.socket, _Worker] = {}
        self._reading = threading.Lock()

    @property
    def pids(self) -> set[int]:
        return {worker.pid for worker in list(self._workers.values())}

    def listen(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        listener.setblocking(False)
        listener.bind(_address(os.getpid()))
        listener.listen(MAX_WORKERS)
        self._listener = listener

    def read(self) -> list[tuple[Stack, float]]:
        """The seconds that workers have spent in each stack since the last call."""
        with self._reading:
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
            for _ in range(MAX_WORKERS if self._listener else 0):
                channel = self._listener.accept()[0]  # type: ignore[union-attr]
                pid, user, _ = struct.unpack(
                    "3i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                )
                if user == os.geteuid() and len(self._workers) < MAX_WORKERS:
                    self._workers[channel] = _Worker(pid)
                else:
                    channel.close()

    def _read_from(self, channel: socket.socket) -> list[tuple[Stack, float]]:
        worker, samples = self._workers[channel], []
        try:
            data = channel.recv(MAX_DUMP_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        worker.unread = (worker.unread + data)[:MAX_DUMP_BYTES]
        while worker.unread.startswith(b"[") and b"\n" in worker.unread:
            line, _, worker.unread = worker.unread.partition(b"\n")
            with contextlib.suppress(ValueError):  # a full socket has cut it
                stack, seen = json.loads(line)
                worker.stack = tuple(map(tuple, stack))
                samples += [(tuple(map(tuple, frames)), seconds) for frames, seconds in seen]
        if crash := crash_in(worker.unread.decode(errors="replace")):
            self.crash = crash._replace(stack=_work_of(crash.stack))
        if not data:
            del self._workers[channel]
            channel.close()
        return samples
