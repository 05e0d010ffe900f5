"""Counts the steps in which torch.compile compiles something again, and reads why from its own notes."""

from __future__ import annotations

import re
import sys

from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.safety.faults import optional
from stepwatch.wire.lines import as_label

_AROUND_THE_GUARD = re.compile(r"^\S*\d+/\d+\S*: |\s+#.*")  # the compilation's id, and a line of source
_COMPARED_TEXT = re.compile(r"""(?<=== )['"].*""")  # which may be data
_LIMIT = re.compile("(recompile|cache_size)[ _]limit")


class Recompiles:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._tracker = reporter, reporter.tracker
        self._known: dict[int, int] = {}  # by the id of a function's code, how many of its guards have failed
        self._counted_in = -1

    def before_compiling(self) -> None:
        with optional("why torch.compile compiles again"):
            tracker, session, guard = self._tracker, self._reporter.session, self._new_failure()
            is_training = tracker.is_ours() and tracker.timeline.phase != "evaluation"
            if guard is None or session is None or not is_training:
                return
            if tracker.counter.steps != self._counted_in:
                self._counted_in = tracker.counter.steps
                tracker.timeline.buffer.readers.append(lambda record: record.count("recompiled", 1))
                guard = _COMPARED_TEXT.sub("'...'", _AROUND_THE_GUARD.sub("", guard.partition("\n")[0]))
                session.note_setup(failed_guard=as_label(guard) or None)

    def _new_failure(self) -> str | None:
        """Each earlier compilation of the function adds one, the last that was used first."""
        failures = list(sys.modules["torch._dynamo.utils"].guard_failures.items())
        known, self._known = self._known, {id(code): len(reasons) for code, reasons in failures}
        new = (reason for code, reasons in failures for reason in reasons[known.get(id(code), 0) :])
        return next(new, None)


def has_hit_limit() -> bool:
    """Past it, a call that would need another compilation runs uncompiled."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return any(map(_LIMIT.search, map(str, list(counters.get("unimplemented", ())))))
