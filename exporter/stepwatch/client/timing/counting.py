"""Decides which calls count: whose batches are the samples, and which optimizer calls are steps."""

from __future__ import annotations

import weakref
from typing import Any, Optional

from stepwatch.client.record import StepRecord

# Samples, elements, whether they are tokens, and the tokens in a row if all rows are alike.
# A later pipeline stage has positions and no tokens. It gives the length of a row, or 0 if that is unknown.
Batch = tuple[int, int, bool, Optional[int]]  # noqa: UP045


def is_text(batch: Batch | None) -> bool:
    """A single integer in each row may be a state or a class."""
    return batch is not None and batch[2] and batch[1] > batch[0]


def count_tokens(batch: Batch, counts: dict[str, float]) -> None:
    _, elements, has_tokens, length = batch
    unit = "tokens" if has_tokens else "positions"
    counts[unit] = counts.get(unit, 0) + elements
    if length:
        counts["token_pairs"] = counts.get("token_pairs", 0) + elements * length


class StepCounter:
    """A batch often goes through several modules. Only one of them counts it, preferring one fed tokens.

    A batch of images may also go through that module several times, as through a GAN's critic. So where
    several models train on such batches, a step has no more of them than any model saw or the loader gave.

    One iteration may call several optimizers, or one optimizer several times. A step ends when an optimizer
    comes round again after new work; what the other optimizers do after that joins the next record.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.shape: dict[str, int] = {}  # job keys, from the largest micro-batch and step so far
        self.model: int | None = None  # the one that counts
        self._has_tokens = False
        self._steps_unused = 0
        self._largest = self._most_micro_batches = 0
        self._has_worked = False
        self._forwards = self._backwards = 0
        self.batches = 0  # since the start
        self.fetches = 0  # in this step
        self._rows = 0  # in the last batch
        self._passes: dict[int, int] = {}  # in this step, by model
        self._shares_batches = False
        self._stepped: list[weakref.ref[Any]] = []  # the optimizer that ended the last step, and those since

    def forward(self, model: int, batch: Batch | None, record: StepRecord) -> None:
        self._has_worked = True
        if batch is None:
            self._forwards += self.model in (None, model)
            return
        samples, elements, has_tokens, length = batch
        counts = record.counts
        if model != self.model:
            if self.model is not None and self._steps_unused < 2 and has_tokens <= self._has_tokens:
                if not self._has_tokens and samples == self._rows:
                    self._share_batches(model, counts)
                return
            if self.model is not None and not self._steps_unused:
                counts.pop("samples", None)  # the module that loses the role counted this batch
            self.model, self._has_tokens = model, has_tokens
        self._steps_unused = 0
        self._forwards += 1
        self.batches += 1
        self._rows = samples
        if has_tokens or not self._shares_batches:
            counts["samples"] = counts.get("samples", 0) + samples
        if has_tokens or length is not None:
            count_tokens(batch, counts)
        if elements > self._largest:
            self._largest = elements
            row = {"sequence_length": length} if length else {}
            self.shape = {**self.shape, "micro_batch_size": samples, **row}

    def _share_batches(self, model: int, counts: dict[str, float]) -> None:
        self._passes[model] = self._passes.get(model, 0) + 1
        if not self._shares_batches:  # from now on, samples are counted when the step ends
            self._shares_batches = True
            counts["samples"] = max(0, counts.get("samples", 0) - self._forwards * self._rows)

    def backward(self) -> None:
        self._has_worked = True
        self._backwards += 1

    def update(self, optimizer: object, record: StepRecord) -> bool:
        """Returns whether a step ends here."""
        stepped = self._stepped
        is_known = id(optimizer) in [id(each()) for each in stepped]  # `==` may be the script's own
        if not self._has_worked or not (is_known or not stepped or stepped[0]() is None):
            if stepped and not is_known:
                stepped.append(weakref.ref(optimizer))
            return False
        self._stepped = [weakref.ref(optimizer)]
        self.steps += 1
        self._steps_unused += 1
        if self._shares_batches and not self._has_tokens:
            seen = filter(None, [self._forwards, self.fetches, *self._passes.values()])
            self._forwards = min(seen, default=0)
            record.count("samples", self._forwards * self._rows)
            self._passes.clear()
        if self._forwards > self._most_micro_batches < self._backwards:
            self._most_micro_batches = min(self._forwards, self._backwards)
            self.shape = {**self.shape, "gradient_accumulation": self._most_micro_batches}
        self._has_worked, self._forwards, self._backwards, self.fetches = False, 0, 0, 0
        return True
