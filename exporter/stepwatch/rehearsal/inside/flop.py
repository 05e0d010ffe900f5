"""Counts the FLOP of matrix products, convolutions and attention. It changes what is allocated."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class FlopCounter(TorchDispatchMode):  # type: ignore[misc]
    total = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from torch.utils.flop_counter import flop_registry  # it loads Triton, which most jobs never need

        if any(kind not in (torch.Tensor, torch.nn.Parameter) for kind in types):
            return NotImplemented  # a DTensor comes back as this rank's shard
        result = operator(*args, **(kwargs or {}))
        if formula := flop_registry.get(operator._overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result
