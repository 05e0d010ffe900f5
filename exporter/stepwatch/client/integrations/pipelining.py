"""PyTorch's own pipelines and device meshes."""

from __future__ import annotations

from functools import partial
from typing import Any

from stepwatch.client.pytorch.description import meshes
from stepwatch.client.pytorch.description.subject import is_a, ranks_of
from stepwatch.client.pytorch.hooks import Hooks
from stepwatch.client.pytorch.patching import Function, is_tracing
from stepwatch.client.pytorch.stored import modules_of, own_weights_of, unobserved
from stepwatch.client.safety.faults import optional


def install(hooks: Hooks) -> None:
    pipelines, wrap = hooks.pipelines, partial(hooks.wrap, "pipelining")

    def enter_mesh(args: tuple[Any, ...], _: object) -> Function | None:
        def note(*_: object) -> None:
            with optional(), unobserved():
                pipelines.named_axes.update(meshes.named_axes(args[0]))

        return None if is_tracing() else note

    def enter_schedule(args: tuple[Any, ...], _: object) -> None:
        stages = getattr(args[0], "_stages", None) or [args[0]._stage]
        stages = sorted(stages, key=lambda stage: stage.stage_index)
        if pipelines.hold([stage.submod for stage in stages]):
            pipelines.ranks = ranks_of(stages[0].group)
            pipelines.is_fed_activations = not stages[0].is_first
            pipelines.may_be_cut = _may_cut_sequences(stages[0].submod)

    wrap("torch.distributed.device_mesh:DeviceMesh.__init__", enter_mesh)
    for schedule in ("PipelineScheduleSingle", "PipelineScheduleMulti"):
        wrap(f"torch.distributed.pipelining.schedules:{schedule}.step", enter_schedule)
    for infers_shapes in ("__init__", "_prepare_forward_infra"):
        wrap(
            f"torch.distributed.pipelining.stage:PipelineStage.{infers_shapes}",
            lambda *_: hooks.tracker.unseen(),
        )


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
