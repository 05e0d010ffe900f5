"""Has a launcher tell the monitor of its signals, or be the monitor: as process 1, or on another node."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from types import ModuleType
from typing import Any

from stepwatch.client.exit import monitor_link
from stepwatch.client.exit.bye import signal_of
from stepwatch.client.patches import apply
from stepwatch.client.safety.faults import optional
from stepwatch.client.safety.threads import Thread, stay_unlisted

TORCHRUN = "torch.distributed.elastic.multiprocessing.api"
LAST_SECONDS = 1.0  # for ranks that have just died, as a container ends with its first process


def watch_torchrun(api: ModuleType) -> None:
    """Only where the ranks are programs of their own. Those that are functions are the script's business."""
    start, close = api.SubprocessContext._start, api.SubprocessContext._close

    @functools.wraps(start)
    def start_ranks(*args: Any, **kwargs: Any) -> Any:
        apply("torchrun", host_monitor)
        return start(*args, **kwargs)

    @functools.wraps(close)
    def end_ranks(*args: Any, **kwargs: Any) -> Any:
        if name := signal_of(sys.exc_info()[1]):
            monitor_link.tell_of_signal(name)
        return close(*args, **kwargs)

    api.SubprocessContext._start, api.SubprocessContext._close = start_ranks, end_ranks


def host_monitor() -> None:
    if (existing := monitor_link.dial(os.environ.get(monitor_link.MONITOR_VARIABLE))) is not None:
        existing.close()
        return
    from stepwatch.client.exit.monitor import Monitor

    listener, os.environ[monitor_link.MONITOR_VARIABLE] = monitor_link.listen()
    monitor, pid = Monitor(listener), os.getpid()

    def serve() -> None:
        with optional(), listener:
            while True:
                monitor.poll()
                stay_unlisted()

    def finish() -> None:
        deadline = time.monotonic() + LAST_SECONDS
        while os.getpid() == pid and monitor.ranks and time.monotonic() < deadline:
            time.sleep(0.01)
        monitor.finish()

    Thread(serve).start()
    atexit.register(finish)
