"""Times the garbage collector's pauses without running any Python code.

Python discards an exception that is raised inside a `gc.callbacks` function, and a signal that arrives during
a collection is handled at the first bytecode after it. A callback written in Python would therefore swallow
the script's SIGTERM or Ctrl-C. These callbacks are chains of built-in callables, in which no handler runs.
"""

from __future__ import annotations

import gc
import os
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat, starmap
from operator import itemgetter, methodcaller
from typing import Any

from stepwatch.client.timing.clock import Clock, Mark

MAX_ENTRIES = 32768
_STAGES = ("start", "stop")


class CollectionTimer:
    def __init__(self) -> None:
        self.log: deque[tuple[str, Mark | None]] = deque(maxlen=MAX_ENTRIES)
        self._details: dict[str, dict[str, int]] = {}
        # By process, stage and generation. A forked child must neither record nor evict its parent's marks.
        self._loggers: dict[tuple[int, str, int], Callable[[], None]] = {}

    def install(self) -> None:
        # A callback gets the stage and its details, and `getattr(stages, stage, details)` runs a property.
        stages = {stage: property(partial(next, self._callback(stage))) for stage in _STAGES}
        gc.callbacks.extend((self._details.__setitem__, partial(getattr, type("Stages", (), stages)())))

    def use(self, clock: Clock) -> None:
        self.stop()
        self.log.clear()
        for generation, mark in clock.collection_marks.items():
            for stage in _STAGES:
                entries = zip(repeat(stage), starmap(mark, repeat(())))
                self._loggers[os.getpid(), stage, generation] = partial(next, map(self.log.append, entries))

    def stop(self) -> None:
        self._loggers.clear()

    def take(self) -> Iterator[tuple[Mark, Mark]]:
        """The start and end of each collection since the last call."""
        start = None
        for _ in range(len(self.log)):
            stage, mark = self.log.popleft()
            if stage == "stop" and start is not None and mark is not None:
                yield start, mark
            start = mark if stage == "start" else None

    def _callback(self, stage: str) -> Iterator[Any]:
        """Each time that it is advanced, it calls the logger for the collection in hand, if there is one."""
        generations = map(itemgetter("generation"), map(self._details.__getitem__, repeat(stage)))
        keys = zip(iter(os.getpid, None), repeat(stage), generations)
        return map(methodcaller("__call__"), map(self._loggers.get, keys, repeat(type(None))))
