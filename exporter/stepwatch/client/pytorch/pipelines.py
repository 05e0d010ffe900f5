"""Follows the stages of a pipeline that this rank runs, and the device meshes that the script makes."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from stepwatch.client.counting import Batch
from stepwatch.client.faults import optional
from stepwatch.client.pytorch.description import meshes, place
from stepwatch.client.pytorch.description.subject import Seen, is_a
from stepwatch.client.pytorch.inputs import main_input
from stepwatch.client.pytorch.patching import Function, is_tracing
from stepwatch.client.pytorch.stored import has_type, modules_of, own_weights_of, plain, unobserved


class Pipelines:
    """Each `enter_` method is an `enter` for `patching.around`. Nothing here keeps a model or a group alive.

    A micro-batch passes each of a rank's stages, and the first of them counts it. Where that stage is fed
    activations, it counts their positions, of which a language model has one for each token.
    """

    def __init__(self) -> None:
        self.stages: list[weakref.ref[Any]] = []  # their modules, in the model's order
        self._ranks: list[int] = []
        self._named_axes: dict[str, list[int]] = {}
        self._is_fed_activations = False
        self._rows: int | None = None  # in a micro-batch, where the framework says
        self._received: tuple[int, int] | None = None  # rows and length, where the call does not show them
        self._may_be_cut = False

    def seen(self) -> Seen:
        stages = [module for stage in self.stages if (module := stage()) is not None]
        return Seen(stages, self._ranks, self._named_axes)

    def enter_mesh(self, args: tuple[Any, ...], _: object) -> Function | None:
        def note(*_: object) -> None:
            with optional(), unobserved():
                self._named_axes.update(meshes.named_axes(args[0]))

        return None if is_tracing() else note

    def enter_schedule(self, args: tuple[Any, ...], _: object) -> None:
        with optional("a pipeline's stages"):
            stages = getattr(args[0], "_stages", None) or [args[0]._stage]
            stages = sorted(stages, key=lambda stage: stage.stage_index)
            if self._hold([stage.submod for stage in stages]):
                self._ranks = place.ranks_of(stages[0].group)
                self._is_fed_activations = not stages[0].is_first
                self._may_be_cut = _may_cut_sequences(stages[0].submod)

    def note_deepspeed(self, engine: Any) -> None:
        with optional("a pipeline's stages"):
            self._hold([engine.module])
            # With tensor parallelism, stages pass flat pieces, which are joined before the module's call.
            self._is_fed_activations, self._rows = not engine.is_first_stage(), engine.micro_batch_size

    def enter_megatron_schedule(self, _: object, kwargs: dict[str, Any]) -> None:
        if (model := kwargs.get("model")) is not None:
            self._hold(model if has_type(model, list) else [model])

    def enter_megatron_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The schedule hands a stage its activations apart from the call, as (length, rows, width)."""
        with optional("a pipeline's stages"):
            self._received, received = None, main_input(args[4])
            if received is not None and (received := plain(received)).dim() == 3:
                config = args[6]
                pieces = config.tensor_model_parallel_size if config.sequence_parallel else 1
                self._received = received.shape[1], received.shape[0] * pieces

    def batch_of(self, module: Any, tensor: Any, positions: Any, batch: Batch | None) -> Batch | None:
        """What a module's call adds to the step. `tensor` is its main input, and `batch` what that shows."""
        if (first := self.stages[0]()) is None:  # the script has moved on to another model
            return batch
        if module is not first:
            is_later = self._is_fed_activations or any(module is stage() for stage in self.stages)
            return None if is_later else batch
        tokens = batch[1] if batch and batch[2] else None
        if self._received:
            rows, length = self._received
            return batch if tokens == rows * length else (rows, rows * length, False, length)
        if tokens or batch is None or not self._is_fed_activations:
            return batch
        is_whole, tensor = is_a(tensor, "torch", "DTensor"), plain(tensor)
        if tensor.is_nested or tensor.dim() not in (2, 3):
            return batch
        rows, vectors = self._rows or batch[0], tensor.shape[:-1].numel()
        if positions is not None and positions.dim() == tensor.dim() - 1:  # they are never cut
            length = positions.shape[-1]
            return (1, length, False, 0) if positions.dim() == 1 else (rows, rows * length, False, length)
        if self._may_be_cut and not is_whole:
            return batch
        return rows, vectors, False, vectors // rows if 0 < rows < vectors else 0

    def _hold(self, modules: list[Any]) -> bool:
        """Returns whether they are new. Only a schedule that trains has a say."""
        is_same = [id(stage()) for stage in self.stages] == list(map(id, modules))
        if is_same or not torch.is_grad_enabled():
            return False
        self.stages = list(map(weakref.ref, modules))
        return True


def _may_cut_sequences(module: Any) -> bool:
    """Sequence parallelism leaves a rank a piece of each row. Its sign is a norm with a DTensor weight."""
    return any(
        name == "weight"
        and is_a(weight, "torch", "DTensor")
        and weight.dim() == 1
        and weight.placements[-1].is_replicate()
        and weight.device_mesh.size(weight.device_mesh.ndim - 1) > 1
        for each in modules_of(module)
        for name, weight in own_weights_of(each)
    )
