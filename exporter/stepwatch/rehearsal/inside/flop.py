"""Counts a step's FLOP, without recomputation. It changes allocations, and compiled code runs eagerly."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stepwatch.client.pytorch.products import FORMULAS, is_recomputing
from stepwatch.client.timing.timeline import Timeline

_NOT_THE_MODELS = ("data", "optimizer", "generation")


class FlopCounter(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self.total, self._timeline = 0.0, timeline

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind not in (torch.Tensor, torch.nn.Parameter) for kind in types):
            return NotImplemented  # a DTensor comes back as this rank's shard
        result = operator(*args, **(kwargs or {}))
        formula = FORMULAS.get(operator._overloadpacket.__name__)
        if formula and self._timeline.phase not in _NOT_THE_MODELS and not is_recomputing():
            try:
                self.total += formula(args, result)
            except (NotImplementedError, RuntimeError):  # only the device knows its lengths
                self.total = float("-inf")
        return result
