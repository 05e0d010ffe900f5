"""Counts a step's FLOP, without recomputation. It changes allocations, and compiled code runs eagerly."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stepwatch.client.pytorch.products import FORMULAS, is_recomputing


class FlopCounter(TorchDispatchMode):  # type: ignore[misc]
    total = 0.0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind not in (torch.Tensor, torch.nn.Parameter) for kind in types):
            return NotImplemented  # a DTensor comes back as this rank's shard
        result = operator(*args, **(kwargs or {}))
        if (formula := FORMULAS.get(operator._overloadpacket.__name__)) and not is_recomputing():
            try:
                self.total += formula(args, result)
            except (NotImplementedError, RuntimeError):  # only the device knows its lengths
                self.total = float("-inf")
        return result
