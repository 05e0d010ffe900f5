"""Follows the stages of a pipeline that this rank runs, and the device meshes that the script makes."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from stepwatch.client.pytorch.description.subject import Seen, is_a
from stepwatch.client.pytorch.stored import plain
from stepwatch.client.timing.counting import Batch


class Pipelines:
    """The frameworks' modules fill it in. Nothing here keeps a model or a group alive.

    A micro-batch passes each of a rank's stages, and the first of them counts it. Where that stage is fed
    activations, it counts their positions, of which a language model has one for each token.
    """

    def __init__(self) -> None:
        self.stages: list[weakref.ref[Any]] = []  # their modules, in the model's order
        self.ranks: list[int] = []
        self.named_axes: dict[str, list[int]] = {}
        self.is_fed_activations = False
        self.rows: int | None = None  # in a micro-batch, where the framework says
        self.received: tuple[int, int] | None = None  # rows and length, where the call does not show them
        self.may_be_cut = False

    def seen(self) -> Seen:
        stages = [module for stage in self.stages if (module := stage()) is not None]
        return Seen(stages, self.ranks, self.named_axes)

    def batch_of(self, module: Any, tensor: Any, positions: Any, batch: Batch | None) -> Batch | None:
        """What a module's call adds to the step. `tensor` is its main input, and `batch` what that shows."""
        if (first := self.stages[0]()) is None:  # the script has moved on to another model
            return batch
        if module is not first:
            is_later = self.is_fed_activations or any(module is stage() for stage in self.stages)
            return None if is_later else batch
        tokens = batch[1] if batch and batch[2] else None
        if self.received:
            rows, length = self.received
            return batch if tokens == rows * length else (rows, rows * length, False, length)
        if tokens or batch is None or not self.is_fed_activations:
            return batch
        is_whole, tensor = is_a(tensor, "torch", "DTensor"), plain(tensor)
        if tensor.is_nested or tensor.dim() not in (2, 3):
            return batch
        rows, vectors = self.rows or batch[0], tensor.shape[:-1].numel()
        if positions is not None and positions.dim() == tensor.dim() - 1:  # they are never cut
            length = positions.shape[-1]
            return (1, length, False, 0) if positions.dim() == 1 else (rows, rows * length, False, length)
        if self.may_be_cut and not is_whole:
            return batch
        return rows, vectors, False, vectors // rows if 0 < rows < vectors else 0

    def hold(self, modules: list[Any]) -> bool:
        """Returns whether they are new. Only a schedule that trains has a say."""
        is_same = [id(stage()) for stage in self.stages] == list(map(id, modules))
        if is_same or not torch.is_grad_enabled():
            return False
        self.stages = list(map(weakref.ref, modules))
        return True
