"""The durations of DDP's all-reduces, from NCCL's own events, where the job has asked PyTorch to record them.

Reading one means keeping its work until the device has finished it, and a work keeps its tensors alive. That
is harmless only for DDP's buckets, which live as long as the model. Switching the timing on is left to the
user, since PyTorch warns that it makes a hang of its watchdog more likely.
"""

from __future__ import annotations

import os
import weakref
from functools import partial
from typing import Any

from stepwatch.client.pytorch.cuda_rules import keep_in_forks
from stepwatch.client.pytorch.job_metadata import JobMetadata
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.event_buffer import Span

USES_OF_A_BUCKET = 4  # DDP rebuilds its buckets within its first three iterations
MAX_WORKS = 4096


class NcclTiming:
    def __init__(self, metadata: JobMetadata) -> None:
        self._metadata = metadata
        self._uses: dict[
            int, list[Any]
        ] = {}  # by a storage's id: how often it was reduced, and a weak reference
        self._works: dict[Span, Any] = {}
        self._owner: weakref.ref[Any] | None = None  # the works are dropped with it, but not in a fork
        keep_in_forks(self)
        os.register_at_fork(after_in_child=partial(setattr, self, "_owner", None))

    def follow(self, span: Span, work: Any, tensor: Any) -> None:
        if os.environ.get("TORCH_NCCL_ENABLE_TIMING", "0").lower() not in ("1", "y", "yes", "t", "true"):
            return
        storage, model = tensor.untyped_storage(), self._metadata.models.get("trained")
        key = id(storage)
        uses = self._uses.setdefault(key, [0, weakref.ref(storage, partial(self._uses.pop, key))])
        uses[0] += 1
        if uses[0] < USES_OF_A_BUCKET or model is None or span.op != "all_reduce":
            return
        if self._owner is None or self._owner() is not model():
            self._owner = weakref.ref(model(), partial(next, iter(self._works.clear, 0)))
        if len(self._works) < MAX_WORKS:
            self._works[span] = work
            span.read_seconds = partial(self._seconds, span)

    def _seconds(self, span: Span) -> float | None:
        with optional():  # it has not ended, or its group was made before the variable was set
            return float(self._works.pop(span)._get_duration()) / 1000
        return None
