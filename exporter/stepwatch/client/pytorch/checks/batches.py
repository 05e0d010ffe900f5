"""Marks by which ranks that train on the same batches can be told. A mark is 16 bits of a hash."""

from __future__ import annotations

import ctypes
import hashlib
from collections import deque
from typing import Any

import torch

from stepwatch.client.pytorch.host_copies import copy_part_to_host
from stepwatch.client.pytorch.stored import unobserved
from stepwatch.client.record import StepRecord
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.timeline import Timeline
from stepwatch.wire.limits import MAX_BATCH_MARKS

FIRST_STEP = 9
MOST_BYTES = 64 << 10


class BatchMarks:
    """A benchmark's batches get none: those that come again, and those drawn from an unseeded generator."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._default_seed, self._generator_state = torch.initial_seed(), None
        self.begin_trial()

    def begin_trial(self) -> None:
        self._marks: deque[tuple[int, int]] = deque(maxlen=MAX_BATCH_MARKS)
        self._seen: set[bytes] = set()

    def latest(self) -> list[tuple[int, int]] | None:
        return list(self._marks.copy()) or None

    def before_step(self) -> None:
        with optional(), unobserved():
            self._generator_state = self._unseeded_state()

    def take(self, step: int, batch: Any) -> None:
        is_made_up = self._unseeded_state() not in (None, self._generator_state)
        if step < FIRST_STEP or is_made_up or (copy := copy_part_to_host(batch, MOST_BYTES)) is None:
            return

        def read(_: StepRecord) -> None:
            with optional("the marks of batches"), unobserved():
                digest = hashlib.sha256(_bytes_of(copy)).digest()
                if digest in self._seen:
                    self._marks.clear()
                else:
                    self._seen.add(digest)
                    self._marks.append((step, int.from_bytes(digest[:2], "big")))

        self._timeline.buffer.readers.append(read)

    def _unseeded_state(self) -> Any:
        return _bytes_of(torch.get_rng_state()) if torch.initial_seed() == self._default_seed else None


def _bytes_of(tensor: Any) -> bytes:
    dense = tensor.contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes)
