"""`with multiprocessing.Pool()` kills its workers once it has their results, so they report before those."""

from __future__ import annotations

import sys
import traceback
from itertools import islice

from stepwatch.client.patches import apply
from stepwatch.client.pytorch.patching import patch
from stepwatch.client.pytorch.reporter import Reporter

RESULT_DEPTH = 4  # the hook, its wrapper, the queue's `put` and the pool's loop


class PoolWorker:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._is_watched = False
        self._steps = 0

    def watch(self) -> None:
        """Only in a worker, and only once it trains."""
        process = sys.modules.get("multiprocessing.process")
        if not self._is_watched and process and "PoolWorker" in process.current_process().name:
            self._is_watched = True
            connection = sys.modules["multiprocessing.connection"].Connection
            apply("pools", patch, self._reporter, connection, "send_bytes", self._before_sending)

    def _before_sending(self, *_: object) -> None:
        """A trial may send other things too, as often as each step."""
        session = self._reporter.session
        callers = [frame for frame, _ in islice(traceback.walk_stack(sys._getframe()), RESULT_DEPTH)]
        is_result = any(frame.f_globals.get("__name__") == "multiprocessing.pool" for frame in callers)
        if is_result and session is not None and self._steps != session.timeline.steps:
            self._steps = session.timeline.steps
            session.catch_up()
