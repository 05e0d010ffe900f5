"""Where this rank stands in a job's parallel layout, where a framework says so."""

from __future__ import annotations

import sys
from typing import Any

import torch

from stepwatch.client.pytorch.description.subject import Subject

_MEGATRON_AXES = {"tensor": "tensor_model", "pipeline": "pipeline_model", "context": "context"}


def megatron_sizes() -> dict[str, int]:
    """As job keys."""
    state = _megatron()
    return {
        f"{axis}_parallel": getattr(state, f"get_{name}_parallel_world_size")()
        for axis, name in (_MEGATRON_AXES.items() if state else ())
    }


def coordinates(subject: Subject) -> dict[str, int] | None:
    if state := _megatron():
        axes = {**_MEGATRON_AXES, "data": "data"}
        return {axis: getattr(state, f"get_{name}_parallel_rank")() for axis, name in axes.items()}
    if hasattr(subject.engine, "num_stages"):
        grid = subject.engine.grid
        return {
            "data": grid.get_data_parallel_rank(),
            "pipeline": grid.get_pipe_parallel_rank(),
            "tensor": grid.get_slice_parallel_rank(),
        }
    if subject.pipeline_ranks > 1 and subject.pipeline_ranks == torch.distributed.get_world_size():
        return {"pipeline": torch.distributed.get_rank()}
    return None


def _megatron() -> Any:
    state = sys.modules.get("megatron.core.parallel_state")
    return state if state and state.model_parallel_is_initialized() else None
