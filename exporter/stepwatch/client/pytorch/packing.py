"""Rows of packed documents, which attend only within each document."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from stepwatch.client.pytorch.host_copies import copy_to_host
from stepwatch.client.pytorch.stored import has_type, plain, unobserved
from stepwatch.client.record import StepRecord
from stepwatch.client.safety.faults import optional
from stepwatch.client.timing.counting import Batch


def packing_reader(batch: Batch, positions: Any, mask: Any) -> Callable[[StepRecord], None] | None:
    """Corrects the record, once the device has passed the batch, for positions that start again in a row."""
    rows, elements, has_tokens, length = batch
    is_flat = (has_tokens or length == 0) and rows == 1 and positions.shape == (elements,)
    if not is_flat and positions.shape != (rows, length):
        return None
    if has_type(mask, torch.Tensor) and plain(mask).dim() == 2:  # a padding mask: each row is one document
        return None
    copy = copy_to_host(positions)

    def read(record: StepRecord) -> None:
        with optional("packed documents"), unobserved():
            if is_flat:
                record.count("token_pairs", elements**2 - _pairs_across_documents(copy[None]))
            elif "token_pairs" in record.counts:
                record.counts["token_pairs"] -= _pairs_across_documents(copy)

    return read


def _pairs_across_documents(positions: Any) -> int:
    rows, length = positions.shape
    starts = torch.ones(positions.shape, dtype=torch.bool, device="cpu")
    starts[:, 1:] = positions[:, 1:] != positions[:, :-1] + 1
    offsets = starts.flatten().nonzero().flatten().tolist()
    if 2 * len(offsets) > rows * length:  # these are positions of some other kind
        return 0
    ends = [*offsets[1:], rows * length]
    return int(rows * length**2 - sum((end - start) ** 2 for start, end in zip(offsets, ends)))  # noqa: B905
