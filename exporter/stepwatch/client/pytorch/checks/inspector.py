"""Chooses the steps that are looked at, and sends what the checks have seen in them."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from typing import Any

import torch

from stepwatch.client.pytorch.checks import devices, padding, products
from stepwatch.client.pytorch.checks.batches import BatchMarks
from stepwatch.client.pytorch.checks.exchanges import Exchanges
from stepwatch.client.pytorch.checks.recompiles import Recompiles, has_hit_limit
from stepwatch.client.pytorch.cuda_rules import is_current_stream_captured
from stepwatch.client.pytorch.description.subject import is_distributed
from stepwatch.client.pytorch.job_metadata import JobMetadata
from stepwatch.client.pytorch.losses import is_observed
from stepwatch.client.pytorch.reporter import Reporter
from stepwatch.client.pytorch.stored import (
    has_type,
    param_groups_of,
    plain,
    unobserved,
    updated_by,
    weights_of,
)
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.clock import HOST

LOOK_EVERY_SECONDS = 5.0
GROWTH = 8  # all ranks also look at the same steps, which lie that fraction of the run apart
_CUDA_ERROR: Any = getattr(torch, "AcceleratorError", ())  # the script's, which the next mark reports


class Inspector:
    """Hooks call `forward` and `backward` only while `is_looking`."""

    def __init__(self, reporter: Reporter, metadata: JobMetadata) -> None:
        self._reporter, self._tracker, self._metadata = reporter, reporter.tracker, metadata
        self.recompiles, self.exchanges = Recompiles(reporter), Exchanges(reporter.tracker)
        self._marks = BatchMarks(reporter.timeline)
        self._is_on = False
        self.begin_trial()

    def install(self) -> None:
        self._is_on = self.is_looking = True

    def begin_trial(self) -> None:
        self.is_looking, self._has_zero_rate = self._is_on, False
        self._common_step, self._due_at = 1, 0.0
        self._has_seen_batch = self._convolves = False
        self._facts: dict[str, object] = {}  # that are found once
        self._has_half_activations = True  # until the contrary is seen
        self._marks.begin_trial()
        self.exchanges.begin_trial()

    def forward(self, module: Any, tensor: Any, inputs: Any) -> None:
        tracker = self._tracker
        if self._has_seen_batch or tensor is None or tracker.capture is not None or is_observed():
            return
        with optional("the checks of a batch"), suppress(_CUDA_ERROR), unobserved():
            if tracker.timeline.clock is not HOST and is_current_stream_captured():
                return
            self._has_seen_batch = True
            if read := padding.reader(module, plain(tensor), inputs):
                tracker.timeline.buffer.readers.append(read)
            if tracker.counter.steps + 1 == self._common_step and _has_peers():
                self._marks.take(self._common_step, tensor)

    def backward(self, loss: Any) -> None:
        """A model may yet move to a GPU, as after a trial step."""
        if self._facts.get("device", "cpu") == "cpu" and has_type(loss, torch.Tensor):
            with optional("the device and precision of training"), unobserved():
                self._facts.update(devices.trained_on(loss, self._metadata.trained_model()))
                if self._facts["device"] == "cuda":
                    self._has_half_activations = products.has_half_activations(plain(loss))

    def end_step(self, steps: int, optimizer: Any) -> None:
        if self.is_looking or self._has_zero_rate:
            with optional("the checks of a step"), unobserved():
                optimizers = [optimizer, *self._metadata.inventory.optimizers.living()]
                self._check_rate(optimizers)
                if self.is_looking:
                    self._due_at, self._has_seen_batch = time.monotonic() + LOOK_EVERY_SECONDS, False
                    self._send_setup(optimizers)
        while self._common_step <= steps:
            self._common_step += 1 + self._common_step // GROWTH
        is_common = steps + 1 == self._common_step
        is_due = is_common or self.exchanges.has_news or time.monotonic() >= self._due_at
        self.is_looking = is_due and self._is_on
        if is_common and self._is_on and _has_peers():
            self._marks.before_step()

    def _check_rate(self, optimizers: list[Any]) -> None:
        """While it is 0, in every step."""
        rates = [group.get("lr") for each in optimizers for group in param_groups_of(each)]
        self._has_zero_rate = bool(rates) and all(map(_is_zero, rates))
        if self._has_zero_rate:
            self._tracker.timeline.record.count("zero_rate", 1)

    def _send_setup(self, optimizers: list[Any]) -> None:
        facts, model, timeline = self._facts, self._metadata.trained_model(), self._tracker.timeline
        if "gradient_bytes" not in facts:
            weights = [*(weights_of(model) if model is not None else ())]
            weights += [weight for each in optimizers for weight in updated_by(each)]
            trained = [plain(each) for each in {id(each): each for each in weights}.values()]
            trained = [weight for weight in trained if weight.requires_grad]
            sizes = [weight.numel() * weight.element_size() for weight in trained]
            facts["gradient_bytes"] = sum(sizes) or None
            self.exchanges.largest_weight = max(sizes, default=math.inf)
            self._convolves = products.convolves(trained)
        is_plain = not (self._has_half_activations or products.may_use_tf32(self._convolves))
        is_exchanging = self.exchanges.are_regular()
        if session := self._reporter.session:
            session.note_setup(
                **facts,
                **devices.other_gpus(timeline),
                plain_fp32=is_plain if facts.get("device") == "cuda" else None,
                exchanges=is_exchanging if _has_peers() and timeline.sees_waits else None,
                hit_recompile_limit=has_hit_limit() or None,
                batch_marks=self._marks.latest(),
            )


def _has_peers() -> bool:
    return is_distributed() and torch.distributed.get_world_size() > 1


def _is_zero(rate: Any) -> bool:
    """One on a GPU cannot be read without waiting."""
    is_number = has_type(rate, (int, float)) or (type(rate) is torch.Tensor and rate.is_cpu)
    return is_number and float(rate) == 0
